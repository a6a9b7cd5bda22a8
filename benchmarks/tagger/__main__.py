"""`make bench-tagger`: grade the corpus's runs, and compare the grades with the corpus's labels."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.tagger import corpus, keywords, traces
from benchmarks.tagger.corpus import Script
from benchmarks.tagger.execute import execute, surprises
from benchmarks.tagger.figures import Figures, expected_of, given_by, measure
from benchmarks.tagger.traces import Trace
from harness.base.errors import InfraError, UserError
from harness.base.settings import STAGES
from harness.stages.grader import Grade, grade
from sandboxes.base import SandboxError
from tracks.catalog.finding import cache_dir


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tagger", description=__doc__)
    add = parser.add_argument
    add("--split", choices=[*corpus.SPLITS, "all"], default="all")
    add("--only", default="*", metavar="GLOB", help="the names of the runs to take")
    add("--mistakes", action="store_true", help="list each miss, with the grader's reason")
    add("--evidence", help="execute the runs again, with this value of MEDSTAGE_EVIDENCE")
    add("--store", action="store_true", help="keep the new traces in place of the stored ones")
    add("--runs", type=Path, default=cache_dir() / "tagger", help="where executed runs are kept")
    add("--sandbox", default="auto")
    add("--jobs", type=int, default=2, help="runs at once")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if options.store and (options.evidence != "events" or options.only != "*"):
        parser.error("--store needs --evidence events, and whole splits")
    return options


def _mistakes(script: Script, graded: Grade) -> Iterator[str]:
    for action, tagged in zip(script.actions, graded.actions, strict=True):
        if action.stage != tagged.stage:
            yield f"turn {tagged.turn} is {action.stage}, not {tagged.stage}: {tagged.why}"
            yield textwrap.indent("\n".join(action.code.splitlines()[:20]), "    | ")
    if graded.s3 != script.s3:
        yield f"S3 is {script.s3}, not {graded.s3}"
        yield from (f"    {c.id} {c.met}: {c.why}" for c in graded.criteria if c.id[:2] == "s3")
    yield from (f"{code} was missed" for code in sorted(script.codes - given_by(graded).codes))
    for error in graded.errors:
        if error.code not in script.codes:
            yield f"{error.code} ({error.kind}) should not fire: {error.why}"


def _figures(scripts: list[Script], runs: list[Trace], mistakes: bool) -> Figures:
    grades = [grade(run.record, run.events) for run in runs]
    for script, graded in zip(scripts, grades, strict=True):
        if mistakes and (lines := list(_mistakes(script, graded))):
            print(f"\n{script.name} ({graded.evidence}): {script.about}", *lines, sep="\n")
    return measure(zip(map(expected_of, scripts), map(given_by, grades), strict=True))


def _print(graders: dict[str, Figures]) -> None:
    print(f"\n| Evidence | Stage | S3 | Code F1 | Wrong never_checked |\n{'|---' * 5}|")
    for name, one in graders.items():
        print(f"| {name} | {one.accuracy:.1%} | {one.s3_agreement:.1%} ", end="")
        print(f"| {one.f1() or 0:.2f} | {one.wronged} |")
    name, first = next(iter(graders.items()))
    print(f"\nWith {name}. Rows are the expected stage, and columns the given one.\n")
    print(" " * 9, *(f"{stage:>9}" for stage in STAGES))
    for expected in STAGES:
        print(f"{expected:9}", *(f"{first.confusion[expected, given]:9}" for given in STAGES))


def _execute(scripts: list[Script], options: argparse.Namespace) -> tuple[list[Trace], bool]:
    """The traces, and whether each run did what its script says."""
    runs, faithful = [], True
    folders = execute(
        scripts, options.evidence, options.sandbox, options.runs.resolve(), options.jobs
    )
    for script, run_dir in zip(scripts, folders, strict=True):
        runs.append(Trace.of(run_dir))
        for surprise in surprises(script, run_dir):
            print(f"{run_dir}: {surprise}", file=sys.stderr)
            faithful = False
    return runs, faithful


def _run_split(split: str, scripts: list[Script], options: argparse.Namespace) -> bool:
    if options.evidence:
        runs, faithful = _execute(scripts, options)
    else:
        stored = traces.load(split)
        runs, faithful = [stored[script.name] for script in scripts], True
    if options.store:
        traces.store(split, zip((script.name for script in scripts), runs, strict=True))
    graders = {options.evidence or "events": _figures(scripts, runs, options.mistakes)}
    if not options.evidence:
        graders["imported"] = _figures(scripts, [run.imported() for run in runs], options.mistakes)
        by_keywords = (keywords.tag(run.events) for run in runs)
        graders["keywords"] = measure(zip(map(expected_of, scripts), by_keywords, strict=True))
    _print(graders)
    return faithful


def main() -> int:
    options, faithful = _options(), []
    for split in corpus.SPLITS if options.split == "all" else (options.split,):
        scripts = [script for script in corpus.load(split) if fnmatch(script.name, options.only)]
        if not scripts:
            continue
        actions = sum(len(script.actions) for script in scripts)
        print(f"\n## {split}: {len(scripts)} runs, {actions} actions, model-labelled", flush=True)
        try:
            faithful.append(_run_split(split, scripts, options))
        except (UserError, InfraError, SandboxError) as error:
            print(error, file=sys.stderr)
            return 2 if isinstance(error, UserError) else 3
    if not faithful:
        print(f"No run is named like {options.only!r}. See {corpus.ROOT}.", file=sys.stderr)
        return 2
    return 0 if all(faithful) else 1


if __name__ == "__main__":
    sys.exit(main())
