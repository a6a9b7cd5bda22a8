"""Turn answers that were recorded elsewhere into runs, scored by our reader."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import short_hash, task_version
from harness.base.stored import save
from harness.machine.disk import remove_tree
from harness.records.events import Answered, Message, ModelReply, RunEnded
from harness.records.record import (
    NO_SANDBOX,
    OUTPUTS,
    RUN_FILE,
    TRACE_FILE,
    WORKSPACE,
    AgentRecord,
    RunLimits,
    RunRecord,
    model_key,
)
from harness.records.result import Result
from harness.records.trace import Trace
from harness.runs.describing import describe_task, software_versions
from harness.runs.finish import finish
from harness.scoring import Scorer, ensure_scorable
from tracks.catalog.recorded import Respondent, Said
from tracks.core.task import Task
from tracks.kit.questions import files
from tracks.kit.questions.metrics import score_answer
from tracks.kit.text import parse_number, read_table

Price = tuple[float, float]
"""Of input and of output, in US dollars per million tokens."""
# As in the notebooks from which MedicalAgentsBench's authors made their tables.
_BENCHMARK_PRICES: dict[str, Price] = {
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-4o": (2.5, 10),
    "o1-mini": (1.1, 4.4),
    "o3-mini": (1.1, 4.4),
    "claude-3-5-sonnet": (3, 15),
    "claude-3-5-haiku": (0.8, 4),
    "qwq-32b-preview": (1.2, 1.2),
    "deepseek-r1": (7, 7),
    "deepseek-v3": (1.25, 1.25),
    "llama-3.3-70b-instruct-turbo": (0.88, 0.88),
}
_OLD_PRICES = "Costs are the recorded tokens at the prices that MedicalAgentsBench used in 2025."
_OUR_NAMES = {"cot-sc": "self-consistency", "multipersona": "multi-persona"}


@dataclass(frozen=True)
class Reread:
    """An answer that our reader scores otherwise than an exact match with the reference does."""

    agent: str
    case: str
    answer: str
    reference: str
    right: bool


def read_prices(path: Path | None) -> dict[str, Price]:
    def price(row: Any, column: str) -> float:
        if (value := parse_number(row.cells[column], f"{path}, line {row.line}")) < 0:
            raise UserError(f"{path}, line {row.line}: a price is below 0. Correct it.")
        return value

    rows = read_table(path, ("model", "input_price", "output_price")) if path else []
    return {
        model_key(row.cells["model"]): (price(row, "input_price"), price(row, "output_price"))
        for row in rows
    }


def rereadings(task: Task[Any], respondents: Sequence[Respondent]) -> Iterator[Reread]:
    for case in task.cases():
        question = files.read_question(case.public)
        reference = files.read_reference(case.private, question)
        for respondent in respondents:
            said = respondent.answers.get(case.id)
            if said and said.text:
                right = bool(score_answer(question, reference, said.text).score)
                if right != (said.text == reference.answer):
                    yield Reread(respondent.who.name, case.id, said.text, reference.answer, right)


def import_answers(
    task: Task[Any],
    respondents: Sequence[Respondent],
    runs: Path,
    prices: Mapping[str, Price],
    trusted: Collection[str] = (),
) -> Iterator[Result]:
    """A run for each. The same answers make the same folder, so importing twice adds nothing."""
    ensure_scorable(task, trusted)
    about = describe_task(task, task_version(task))
    questions = {case.id: files.read_question(case.public) for case in task.cases()}
    with Scorer(task, trusted) as scorer:
        for respondent in respondents:
            who, key = respondent.who, model_key(respondent.who.model)
            price = prices.get(key) or _BENCHMARK_PRICES.get(key)
            replies = {c: _reply(said, who.model, price) for c, said in respondent.answers.items()}
            worked_out = any(
                reply.cost_usd and "cost_usd" not in respondent.answers[case].amounts
                for case, reply in replies.items()
            )
            content = sorted((case, reply.text) for case, reply in replies.items())
            words = re.sub(r"[^A-Za-z0-9._]+", "-", f"{about.id} {who.name}").strip("-")[:100]
            record = RunRecord(
                id=f"{words}-{short_hash(repr((about.version, who, content)))[:8]}",
                started=datetime.now(UTC),
                task=about,
                tier="lite",
                agent=AgentRecord(
                    name=who.name,
                    design=_design(who.method),
                    model=who.model or None,
                    recorded=True,
                ),
                limits=RunLimits(max_turns=len(questions), max_time=0),
                sandbox=NO_SANDBOX,
                versions=software_versions(),
                warnings=(
                    *respondent.warnings,
                    *[_OLD_PRICES] * (worked_out and key not in prices),
                ),
            )
            run_dir = runs.absolute() / record.id
            _write(run_dir, record, questions, replies)
            yield finish(run_dir, scorer)


def _design(method: str) -> str:
    """Our name for the method, so that it shares a column of the report with our own runs."""
    name = re.sub(r"[\s_]+", "-", method.lower())
    usual = re.fullmatch(r"(cot-sc)-5|(multipersona)-2|(self-refine|medprompt)-3", name)
    name = "".join(usual.groups("")) if usual else name
    return _OUR_NAMES.get(name, name) or "recorded"


def _reply(said: Said, model: str, price: Price | None) -> ModelReply:
    amounts = said.amounts
    tokens = [int(amounts.get(name, 0)) for name in ("input_tokens", "output_tokens")]
    counted = price and {"input_tokens", "output_tokens"} <= amounts.keys()
    cost = (tokens[0] * price[0] + tokens[1] * price[1]) / 1e6 if price and counted else None
    return ModelReply(
        model=model,
        text=said.text,
        input_tokens=tokens[0],
        output_tokens=tokens[1],
        cost_usd=amounts.get("cost_usd", cost),
        seconds=amounts.get("seconds", 0.0),
    )


def _write(
    run_dir: Path,
    record: RunRecord,
    questions: Mapping[str, files.Question],
    replies: Mapping[str, ModelReply],
) -> None:
    if run_dir.exists():
        remove_tree(run_dir)
    (outputs := run_dir / WORKSPACE / OUTPUTS).mkdir(parents=True)
    save(run_dir / RUN_FILE, record)
    with closing(Trace(run_dir / TRACE_FILE)) as trace:
        trace.append(Message(kind="brief", text="These answers were recorded elsewhere."))
        for turn, (case, question) in enumerate(questions.items(), 1):
            text = ""
            if case in replies:
                trace.append(Message(text=files.as_text(question)), turn)
                text = trace.append(replies[case], turn).text
                files.write_output(outputs / case, question, text)
            trace.append(Answered(case=case, chosen=files.meaning(question, text)), turn)
        seconds = sum(reply.seconds for reply in replies.values())
        trace.append(RunEnded(status="submitted", seconds=seconds))
