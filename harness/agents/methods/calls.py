"""Single requests to a model, from any thread. None that was answered before is paid for again."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from harness.agents.methods.pace import Pace
from harness.base.errors import InfraError
from harness.base.hashing import short_hash
from harness.base.settings import MAIN_ROLE, AgentSettings, Gate, ModelSettings, ungated
from harness.models.client import ContextOverflow, GarbledReply, Model, Rejected
from harness.records.endings import ending_for
from harness.records.events import BaseEvent, Message, ModelFailure, ModelReply, ModelRequest

Content = str | list[dict[str, Any]]
_SEEDS_PER_RUN = 1000
_DECIDES_A_REPLY = {"model", "temperature", "reasoning_effort", "max_tokens"}


class Refused(InfraError):
    """The provider will not answer this request, though it may answer others."""


@dataclass(frozen=True)
class Call:
    content: Content
    place: str
    """Tells this call from any other of the run that has the same content."""
    turn: int = 0
    role: str = MAIN_ROLE
    temperature: float = 0.0
    sample: int = 0
    """Each has a seed of its own, or a server that honours seeds would give all the same reply."""

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n\n".join(part.get("text", "[image]") for part in self.content)


class Calls:
    """`write` gets each event with its turn. `earlier` holds replies by their `call`."""

    def __init__(
        self,
        settings: AgentSettings,
        pace: Pace,
        write: Callable[[BaseEvent, int], object],
        *,
        seed: int = 0,
        endpoints: Sequence[str] | None = None,
        patient: bool = False,
        gate: Gate = ungated,
        earlier: Mapping[str, ModelReply] | None = None,
    ) -> None:
        self.pace, self.write = pace, write
        self._settings, self._seed, self._endpoints = settings, seed, endpoints
        self._patient, self._outer_gate = patient, gate
        self._earlier = earlier or {}
        self._models: dict[tuple[str, int], Model] = {}
        self._making = threading.Lock()
        self._without_temperature: set[str] = set()
        self._system = "\n\n".join(filter(None, (settings.system_prompt, settings.extra_brief)))
        if self._system:
            write(Message(kind="system", text=self._system), 0)
        for reply in self._earlier.values():
            pace.charge(reply.cost_usd)

    def complete(self, call: Call) -> str:
        """The reply's text. Raises Refused, or Stop."""
        try:
            return self._complete(call)
        except GarbledReply:
            return ""
        except InfraError as error:
            if error.cause == "safety_block" or isinstance(error, ContextOverflow | Rejected):
                raise Refused(str(error), error.cause) from None
            raise self.pace.stop(ending_for(error)) from None
        except Exception as error:
            raise self.pace.stop(ending_for(error)) from None
        finally:
            self.pace.leave()

    def _complete(self, call: Call) -> str:
        model = self._model(call.role, call.sample)
        system = self._system if call.role == MAIN_ROLE else ""
        asked = [
            vars(call),
            system,
            self._seed,
            model.settings.model_dump(include=_DECIDES_A_REPLY),
        ]
        key = short_hash(json.dumps(asked))
        unsent = [Message(role=call.role, text=call.text)]
        if reply := self._earlier.get(key):
            self.write(unsent[0], call.turn)
            self.write(reply.model_copy(update={"reused": True}), call.turn)
            return reply.text

        def record(event: BaseEvent) -> None:
            event = event.model_copy(update={"call": key})
            if isinstance(event, ModelRequest):
                self._request([*unsent, event], event.max_cost_usd, call.turn)
                unsent.clear()
                return
            self.write(event, call.turn)
            if isinstance(event, ModelReply):
                self.pace.charge(event.cost_usd)
                self.pace.succeeded()
            elif isinstance(event, ModelFailure):
                self.pace.failed(event)
            self.pace.leave()

        def send(**given: float) -> str:
            said = {"system": system, "user": call.content}
            messages = [{"role": role, "content": text} for role, text in said.items() if text]
            return model.complete(
                messages, None, record, parameters=given, sleep=self.pace.sleep
            ).text

        if call.role not in self._without_temperature:
            try:
                return send(temperature=call.temperature)
            except Rejected as error:  # a reasoning model may take none but its own
                if "temperature" not in str(error) or model.settings.temperature is not None:
                    raise
                self._without_temperature.add(call.role)
        return send()

    def _request(self, events: Sequence[BaseEvent], usd: float | None, turn: int) -> None:
        """Under the lock, so that a request that a batch's budget refuses is the trace's last."""
        with self.pace.lock:
            self.pace.check()
            try:
                for event in events:
                    self.write(event, turn)
            except Exception as error:
                raise self.pace.stop(ending_for(error)) from None
            self.pace.bound(usd)

    def _model(self, role: str, sample: int) -> Model:
        with self._making:
            if (role, sample) not in self._models:
                self._models[role, sample] = Model(
                    self._settings.for_role(role),
                    role,
                    seed=self._seed * _SEEDS_PER_RUN + sample,
                    endpoints=self._endpoints,
                    patient=self._patient or self.pace.answered,
                    gate=self._gate,
                )
            return self._models[role, sample]

    @contextmanager
    def _gate(self, model: ModelSettings) -> Iterator[None]:
        self.pace.enter()
        with self._outer_gate(model):
            yield
