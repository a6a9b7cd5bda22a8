"""A run without a sandbox: a method puts each question to its model, many at once.

Question N is turn N. A run that was cut off goes on from its earlier traces, whose replies are
taken as they stand, so that only the calls that were in flight are paid for twice.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.agents.methods.base import Asking, Method, Session
from harness.agents.methods.calls import Calls, Refused
from harness.agents.methods.choosing import find_examples
from harness.agents.methods.items import Item, items_of
from harness.agents.methods.pace import Pace
from harness.base.errors import UserError
from harness.base.secrets import Redactor
from harness.base.settings import DEFAULT_CONCURRENCY, Gate
from harness.base.stored import save
from harness.machine.disk import remove_tree
from harness.records.endings import Stop, ending_for
from harness.records.events import Answered, Event, Message, ModelReply, ModelRequest
from harness.records.folders import load_record, load_result, new_run_name
from harness.records.record import (
    EARLIER,
    OUTPUTS,
    RESULT_FILE,
    RUN_FILE,
    TRACE_FILE,
    WORKSPACE,
    RunRecord,
)
from harness.records.result import Result, unanswered_cost
from harness.records.trace import Listener, Trace, read_trace
from harness.runs.finish import finish
from harness.runs.preflight import Ready
from harness.scoring import Scorer
from tracks.kit.questions.files import write_output

_LOCK = ".lock"
_MOST_REFUSED = 0.1
"""The share of questions that a provider may refuse. Past it, the score would be the filter's."""


def folder_for(ready: Ready, runs: Path, *mark: str) -> Path:
    """A new run folder; or for a method, that of the same run if it was left unfinished."""
    record = ready.record
    name = new_run_name(record.task.id, record.tier, record.agent.name, *mark)
    words = name.split("-", 2)[2].rpartition("-")[0]
    alike = sorted(runs.glob(f"*-{words}-*"), reverse=True) if record.direct else []
    return next((folder for folder in alike if _can_go_on(folder, record)), runs / name)


def _can_go_on(folder: Path, record: RunRecord) -> bool:
    def identity(run: RunRecord) -> object:
        own = map(run.settings.get("agent", {}).get, ("options", "system_prompt", "extra_brief"))
        return run.task.version, run.agent, run.seed, run.cell, list(own)

    with suppress(UserError, OSError):
        scored = (folder / RESULT_FILE).exists() and load_result(folder).scores is not None
        if not scored and identity(load_record(folder)) == identity(record):
            with _held(folder):
                return True
    return False


@contextmanager
def _held(run_dir: Path) -> Iterator[None]:
    """Raises UserError while another process has the folder."""
    with (run_dir / _LOCK).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another process is at work in {run_dir}. Run this again.") from None
        except OSError:  # this file system has no locks
            pass
        yield


def ask_all(ready: Ready, run_dir: Path, listener: Listener | None, gate: Gate) -> Result:
    """Like `carry_out`. The folder may hold an earlier sitting of the same run."""
    settings, run_dir = ready.settings, run_dir.resolve()
    models = (settings.agent, *settings.agent.roles.values())
    redactor = Redactor([model.api_key_env for model in models if model.api_key_env])
    record = RunRecord.model_validate(redactor.data(ready.record.model_dump()))
    run_dir.mkdir(parents=True, exist_ok=True)
    with _held(run_dir), Scorer(ready.task, settings.trust_code) as scorer:
        own = [_events(path) for path in _put_away(run_dir)]
        traces = [*map(_events, ready.earlier), *own]
        earlier = {e.call: e for t in traces for e in t if isinstance(e, ModelReply) and e.call}
        save(run_dir / RUN_FILE, record.model_copy(update={"id": run_dir.name}))
        (run_dir / WORKSPACE / OUTPUTS).mkdir(parents=True)
        limits = record.limits
        pace = Pace(
            settings.agent.concurrency or DEFAULT_CONCURRENCY,
            settings.agent.calls_per_minute,
            limits.max_cost,
            limits.max_time,
        )
        began, interrupt = time.monotonic(), None
        with closing(Trace(run_dir / TRACE_FILE, redactor, listener)) as trace:
            trace.append(Message(kind="brief", text=ready.brief))
            if own and (lost := unanswered_cost(own[-1])) != 0:  # it stays on the run's account
                trace.append(ModelRequest(role=EARLIER, max_cost_usd=lost))
            calls = Calls(
                settings.agent,
                pace,
                trace.append,
                seed=record.seed,
                endpoints=record.task.endpoints if record.task.restricted else None,
                patient=record.cell is not None,
                gate=gate,
                earlier=earlier,
            )
            try:
                _Examiner(ready, calls, run_dir / WORKSPACE / OUTPUTS, redactor).examine()
            except BaseException as error:
                pace.stop(ending_for(error))
                interrupt = error if isinstance(error, KeyboardInterrupt) else None
            ending = pace.stop(Stop("submitted"))
            trace.append(ending.as_event(round(time.monotonic() - began, 3)), 0)
        result = finish(run_dir, scorer)
    if interrupt:
        raise interrupt
    return result


def _put_away(run_dir: Path) -> list[Path]:
    """Clear the folder for a new sitting, and return the traces of the earlier ones."""
    kept = sorted((run_dir / EARLIER).glob("trace-*.jsonl"))
    (run_dir / RESULT_FILE).unlink(missing_ok=True)
    if (run_dir / TRACE_FILE).exists():
        (run_dir / EARLIER).mkdir(exist_ok=True)
        kept.append(
            (run_dir / TRACE_FILE).rename(run_dir / EARLIER / f"trace-{time.time_ns()}.jsonl")
        )
    if (run_dir / WORKSPACE).exists():
        remove_tree(run_dir / WORKSPACE)
    return kept


def _events(trace: Path) -> list[Event]:
    with suppress(UserError):  # a damaged trace costs its calls, and not the run
        return read_trace(trace)
    return []


class _Examiner:
    def __init__(self, ready: Ready, calls: Calls, outputs: Path, redactor: Redactor) -> None:
        assert isinstance(ready.agent, Method)
        self._method: Method[Any] = ready.agent
        self._ready, self._calls, self._outputs, self._redactor = ready, calls, outputs, redactor
        self._foreign = ready.record.agent.outside_sandbox
        self._items = items_of(ready.task)
        self._refused: list[str] = []

    def examine(self) -> None:
        examples = find_examples(self._method, self._ready.task, self._items)
        try:
            self._method.prepare(Session(examples, self._ready.record.seed, self._calls))
        except Exception as error:
            raise ending_for(error, self._foreign) from None
        self._calls.pace.each(list(enumerate(self._items, 1)), lambda pair: self._put(*pair))

    def _put(self, turn: int, item: Item) -> None:
        reply, refusal = "", None
        try:
            reply = self._method.answer(Asking(item, self._calls, item.id, turn))
            if not isinstance(reply, str):
                raise TypeError(f"`answer` must return text, not {type(reply).__name__}")
        except Refused as refused:
            refusal = str(refused)
            self._refused.append(item.id)
            if len(self._refused) > _MOST_REFUSED * len(self._items):
                reason = f"Over a tenth of the questions were refused. {refusal}"
                raise Stop("infra_error", reason, refused.cause) from None
        except Exception as error:
            raise ending_for(error, self._foreign) from None
        write_output(self._outputs / item.id, item.question, self._redactor.text(reply))
        self._calls.write(Answered(case=item.id, chosen=item.read(reply), refusal=refusal), turn)
