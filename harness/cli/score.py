"""`medstage score` and `medstage rescore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.common import (
    Json,
    JudgeAddress,
    JudgeSettings,
    TrustCode,
    key_values,
    out,
    print_json,
    printable,
    say,
)

_FAULTS_SHOWN = 10


def score(
    task_dir: Annotated[str, Argument(help="A task folder, or a task's id.")],
    outputs_dir: Annotated[Path, Argument(help="Holds one folder per case.")],
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Print the task score of any submission."""
    from rich.table import Table

    from harness.scoring import score_outputs
    from tracks.catalog.finding import find_task
    from tracks.catalog.registry import get_track
    from tracks.core.task import subfolders

    task = find_task(task_dir)
    scored = score_outputs(task, outputs_dir, trust_code or ())
    for caution in get_track(task.spec.track).cautions(task):
        say(caution, "yellow")
    if strays := sorted(set(subfolders(outputs_dir)) - set(task.case_ids)):
        say(f"Not cases of this task, so not scored: {', '.join(strays[:5])}", "yellow")
    if json:
        print_json(scored.model_dump(mode="json"))
        return
    faults = {case_id: case for case_id, case in scored.cases.items() if case.status != "ok"}
    name = task.spec.id + (" (synthetic)" if task.spec.synthetic else "")
    out().print(f"Task score {scored.task_score * 100:.1f} on {name}", style="bold")
    out().print(f"{len(scored.cases) - len(faults)} of {len(scored.cases)} cases are valid.")
    table = Table.grid(padding=(0, 2))
    for metric, value in scored.metrics.items():
        if isinstance(value, int | float):
            table.add_row(printable(metric), f"{value:.4g}")
    for case_id, case in list(faults.items())[:_FAULTS_SHOWN]:
        table.add_row(printable(case_id), printable(f"{case.status}: {case.reason}"))
    out().print(table)
    if len(faults) > _FAULTS_SHOWN:
        out().print(f"--json lists the other {len(faults) - _FAULTS_SHOWN}.")


def rescore(
    runs: Annotated[Path, Argument(help="A run folder, or a folder of runs.")],
    judge: Annotated[str | None, Option(metavar="MODEL", help="Add an LLM's grading.")] = None,
    judge_api_base: JudgeAddress = None,
    judge_setting: JudgeSettings = None,
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Derive tags and scores again from stored runs. Earlier results are kept."""
    from harness.base.errors import InfraError, UserError
    from harness.base.settings import parse_judge
    from harness.cli.scorecard import money, percent
    from harness.records.folders import find_runs
    from harness.records.result import total
    from harness.runs import rescore as rescoring
    from tracks.core.errors import TaskError

    settings = parse_judge(judge, judge_api_base, key_values(judge_setting, "--judge-set"))
    if settings is not None:
        from harness.models.checks import check_model

        check_model(settings)
    folders = find_runs(runs)
    if not folders:
        raise UserError(f"{runs} holds no run. Give the folder that --runs named.")
    done, skipped = [], {}
    for folder in folders:
        try:
            done.append(rescoring.rescore(folder, settings, trust_code or ()))
        except (UserError, TaskError, InfraError, OSError) as error:
            skipped[str(folder)] = error
            say(f"Skipped {folder}: {error}", "yellow")
    for note in dict.fromkeys(one.note for one in done if one.note):
        say(note, "yellow")
    if json:
        rows = [{"run_dir": o.after.run_dir, "changed": o.changed, "note": o.note} for o in done]
        print_json({"rescored": rows, "skipped": {k: str(v) for k, v in skipped.items()}})
    else:
        for one in (one for one in done if one.changed and one.after.scores):
            then = (
                percent(one.before.scores.overall) if one.before and one.before.scores else "none"
            )
            now = percent(one.after.scores.overall if one.after.scores else None)
            out().print(printable(f"{Path(one.after.run_dir).name}: Overall {then} -> {now}"))
        changed = sum(one.changed for one in done)
        count = f"{len(done)} run{'s' * (len(done) != 1)}"
        out().print(f"Rescored {count}: {changed} changed, {len(skipped)} skipped.")
    if judged := [one.after.judged for one in done if one.after.judged and settings]:
        known = [j.agreement for j in judged if j.agreement is not None]
        cost = money(total(j.usage.cost_usd for j in judged))
        if known:
            share = sum(known) / len(known)
            say(f"The judge agrees with the evidence grader on {share:.0%} of criteria; {cost}.")
        _say_unjudged([criterion.why for j in judged for criterion in j.criteria])
    if any(isinstance(error, InfraError | OSError) for error in skipped.values()):
        raise InfraError("Some runs could not be rescored. Remove the cause, and run it again.")
    if not done:
        raise UserError("No run could be rescored.")


def _say_unjudged(reasons: list[str]) -> None:
    from harness.judge.judging import NOT_JUDGED

    if failed := [why for why in reasons if why.startswith(NOT_JUDGED)]:
        say(f"{len(failed)} criteria were {failed[0]}", "yellow")
