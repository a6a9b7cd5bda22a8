"""The few parts of which every method is made: a question, a way to ask, examples and a vote."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pydantic import ValidationError

from harness.agents.base import Agent
from harness.agents.methods.items import Item
from harness.base.errors import UserError
from harness.base.settings import MAIN_ROLE, AgentSettings
from harness.records.endings import ending_for
from harness.records.events import Message
from tracks.core.errors import TaskError, explain
from tracks.core.task import Frozen

if TYPE_CHECKING:
    from harness.agents.methods.calls import Calls, Content
    from harness.episode.driving import Run

OptionsT = TypeVar("OptionsT", bound=Frozen)
ValueT = TypeVar("ValueT")
Part = str | Item
SAMPLING_TEMPERATURE = 0.7


class WithExamples(Frozen):
    examples: str | None = None
    """A task whose cases are the examples. By default, the scored task's `examples/`."""


class Asking:
    """The calls about one question. Make them in turn, so that a resumed run finds each again."""

    def __init__(self, item: Item, calls: Calls, place: str, turn: int = 0) -> None:
        self.item = item
        self._calls, self._place, self._turn = calls, place, turn
        self._count = 0

    def ask(self, *parts: Part, sample: bool = False, role: str = MAIN_ROLE) -> str:
        """Send one message, of texts and questions, and return the reply. It has no history.

        With `sample`, asking again gives another reply.
        """
        from harness.agents.methods.calls import Call, Refused

        self._count += 1
        try:
            content = _content(parts)
        except TaskError as error:  # the task's fault, even in a user's method
            raise ending_for(error) from None
        temperature, number = (SAMPLING_TEMPERATURE, self._count) if sample else (0.0, 0)
        place = f"{self._place} {self._count}"
        try:
            return self._calls.complete(Call(content, place, self._turn, role, temperature, number))
        except Refused:
            if self._turn:
                raise
            return ""  # an example that is refused is only of no use


def _content(parts: Sequence[Part]) -> Content:
    pieces: list[tuple[bool, str]] = []
    for part in filter(None, parts):
        if isinstance(part, Item):
            pieces += [(True, url) for url in part.images()]
        pieces.append((False, part.text if isinstance(part, Item) else part))
    content: list[dict[str, Any]] = []
    for pictured, group in groupby(pieces, key=lambda piece: piece[0]):
        held = [value for _, value in group]
        if pictured:
            content += [{"type": "image_url", "image_url": {"url": url}} for url in held]
        else:
            content.append({"type": "text", "text": "\n\n".join(held)})
    return content[0]["text"] if len(content) == 1 else content


@dataclass(frozen=True)
class Session:
    """What a method has before the first scored question. Its calls belong to turn 0."""

    examples: Sequence[Item]
    seed: int
    calls: Calls

    def asking(self, item: Item, purpose: str) -> Asking:
        return Asking(item, self.calls, f"{purpose} {item.id}")

    def each(
        self, items: Sequence[Item], purpose: str, work: Callable[[Asking], ValueT]
    ) -> list[ValueT]:
        return self.calls.pace.each(items, lambda item: work(self.asking(item, purpose)))

    def note(self, text: str) -> None:
        self.calls.write(Message(role="search", text=text), 0)


class Method(Agent, Generic[OptionsT]):
    """Answers a `qa` or `vqa` task question by question. `answer` is called from many threads."""

    options_type: ClassVar[type[Frozen]] = Frozen
    _needs_model = True

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        try:
            self.options: OptionsT = self.options_type.model_validate(settings.options)  # type: ignore[assignment]
        except ValidationError as error:
            raise UserError(f"Options of {settings.design}: {explain(error)}.") from None

    @abstractmethod
    def answer(self, asking: Asking) -> str:
        """The reply to be scored."""

    @property
    def fewest_examples(self) -> int:
        """With fewer, a run does not start. At 0, `Session.examples` is empty."""
        return 0

    def prepare(self, session: Session) -> None:
        return None

    def cautions(self, examples: int) -> Sequence[str]:
        return ()

    def solve(self, run: Run) -> None:
        raise NotImplementedError("a method has no sandbox to work in")


def majority(readings: Iterable[str | None]) -> str | None:
    """The commonest; of equals, the first. A reply that commits to nothing has no vote."""
    votes = Counter(reading for reading in readings if reading)
    return votes.most_common(1)[0][0] if votes else None


def winning_reply(item: Item, replies: Sequence[str]) -> str:
    readings = [item.read(reply) for reply in replies]
    return replies[readings.index(majority(readings))]


def quoted(label: str, text: str) -> str:
    return f"{label}:\n{text.strip() or '(nothing)'}"
