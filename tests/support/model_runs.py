"""A run of the tiny task against a scripted provider, with all that a test looks at."""

from dataclasses import dataclass
from pathlib import Path

from harness.records.result import Result
from harness.records.trace import read_trace
from tests.support.provider import Provider
from tests.support.runs import run
from tests.support.tasks import tiny_task


@dataclass
class Played:
    result: Result
    provider: Provider

    def events(self, kind):
        trace = read_trace(Path(self.result.run_dir, "trace.jsonl"))
        return [event for event in trace if event.type == kind]

    def sent(self, number):
        """The messages of a request."""
        return self.provider.requests[number].messages


def play(tmp_path, script, agent=None, *, task=None, provider=None, **settings):
    """`agent` and `provider` are further settings of each; the rest are the run's."""
    task = task or tiny_task(tmp_path / "task")
    with Provider(script, **(provider or {})) as server:
        result = run(tmp_path / "runs", task, server.settings(**(agent or {})), **settings)
    assert server.rejected == []
    return Played(result, server)
