"""The forecast of a batch, from a ledger and traces that are written by hand."""

from harness.batch.folder import BatchFolder, Entry
from harness.batch.outlook import Forecaster
from harness.cli import batch_views
from harness.records.events import Message, RunEnded
from tests.harness.batch.support import NOOP

MODEL = {"model": "openai/m", "api_base": "http://127.0.0.1:9/v1", "max_tokens": 100}
PRICES = {"input_price": 0, "output_price": 10_000}  # no call can cost more than $1


def finish(folder, cell, seconds, *costs):
    (folder.root / cell.folder).mkdir(parents=True)
    folder.state.mkdir(exist_ok=True)
    events = (Message(time=50, text=""), RunEnded(time=50 + seconds, status="submitted"))
    lines = "".join(event.model_dump_json() + "\n" for event in events)
    (folder.root / cell.folder / "trace.jsonl").write_text(lines)
    for attempt, usd in enumerate(costs, 1):
        state = "ended" if attempt == len(costs) else "lost"
        folder.ledger.add(Entry(cell.folder, attempt, state, usd))


def test_the_forecast_extends_each_agents_runs_and_warns_of_a_short_budget(batch):
    def outlook(budget):
        plan = batch.write(agent, NOOP, repeats=10, max_cost=2, budget=budget).plan()
        return Forecaster(plan, folder).outlook()

    agent, folder = {"name": "m", **MODEL, **PRICES}, BatchFolder(batch.runs)
    assert (outlook(1).cost_usd, outlook(1).budget_needed_usd) == (None, None)
    first, control, second = batch.plan().cells[:3]
    finish(folder, first, 100, 0.5)
    finish(folder, second, 200, 0.5, 1.0)  # with a lost attempt
    assert [one.seconds for one in outlook(20).agents] == [8 * 150, None]
    finish(folder, control, 10, 0.0)
    assert (outlook(12).cost_usd, outlook(12).seconds) == (8 * 1.0, 8 * 150 + 9 * 10)
    # $2 is spent, seven runs take $7, and the last starts only with $3 in hand.
    assert outlook(12).budget_needed_usd is None
    short = outlook(11.9)
    assert short.budget_needed_usd == 12
    assert batch_views._ahead(short.cost_usd, short.seconds, 2) == "about $8.00 and 11 min"
