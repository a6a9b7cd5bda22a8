"""Fill a tier's templates with a task. A tier's own stage file overrides the shared one."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracks.catalog.definitions import lite_model, requirements_of
from tracks.catalog.registry import get_track
from tracks.core.base import Briefing
from tracks.core.own_metric import metric_of
from tracks.core.task import CARD, BriefText, Candidate, Task
from tracks.kit.text import read_text

if TYPE_CHECKING:
    from jinja2 import Environment

_TEMPLATES = Path(__file__).parent / "templates"
_FACTS = re.compile(r"^## Facts\n\n```json\n(.*?)\n```$", re.DOTALL | re.MULTILINE)

_SLIM = "NumPy, SciPy, nibabel, scikit-image, Pillow and matplotlib"
_FULL = f"PyTorch, MONAI, pydicom, {_SLIM}"
_PACKAGES = {"slim": _SLIM, "full": _FULL, "full-cuda12": _FULL}


@dataclass(frozen=True)
class Terms:
    """What the brief says of the run itself."""

    max_turns: int
    max_time: float
    max_cost: float | None = None
    command_timeout: float | None = None
    network: str = "none"
    allowed_hosts: tuple[str, ...] = ()
    gpus: int = 0
    model_cache: bool = False
    image: str | None = None
    output_bytes: int = 4000
    """What is kept of each end of a command's output."""
    submit_tool: bool = True
    """False for a program, which submits by exiting."""
    extra: str = ""
    skills: Mapping[str, str] = field(default_factory=dict)
    """The description of each, by its folder."""


@cache
def _templates(tier: str) -> Environment:
    """Compiling them takes longer than all else that opens an episode."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    return Environment(
        loader=FileSystemLoader([_TEMPLATES / tier, _TEMPLATES]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render_brief(task: Task[Any], tier: str, terms: Terms) -> str:
    track = get_track(task.spec.track)
    briefing = _with_own_text(track.briefing(task.spec), task)
    model = lite_model(task) if tier == "lite" else None
    facts = {**briefing.facts, "targets": briefing.targets}
    if model is not None:
        facts["use_model"] = model.name
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items())
    text = (
        _templates(tier)
        .get_template("brief.md")
        .render(
            spec=task.spec,
            briefing=briefing,
            facts="{\n" + ",\n".join(lines) + "\n}",
            cases=len(task.case_ids),
            output_file=track.output_file,
            model=model,
            # By name, so that the order says nothing of which one fits.
            candidates=sorted(task.candidates, key=lambda candidate: candidate.name.lower()),
            location=lambda candidate: _location(task, candidate),
            install=lambda candidate: _install(task, candidate),
            packages=_PACKAGES.get(terms.image or "slim"),
            terms=terms,
        )
    )
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def _with_own_text(briefing: Briefing, task: Task[Any]) -> Briefing:
    if isinstance(own := task.spec.brief, BriefText):  # a plug-in may use the key for another thing
        briefing = replace(briefing, **own.model_dump(exclude_defaults=True))
    if (metric := metric_of(task)) and metric.shown:
        code = read_text(task.root / metric.file).strip()
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
        quoted = f"The task's own metric:\n\n{fence}python\n{code}\n{fence}"
        briefing = replace(briefing, scoring=f"{briefing.scoring}\n\n{quoted}")
    return briefing


def _location(task: Task[Any], candidate: Candidate) -> str:
    if task.ships(candidate) or candidate.downloads:
        has_card = (task.models / candidate.name / CARD).exists()
        return f"in `$MODELS_DIR/{candidate.name}/`" + f" (its card is `{CARD}` there)" * has_card
    if candidate.is_declared and not candidate.source:
        return "which has no weights to load"
    return f"from {candidate.source}" if candidate.source else "which you must obtain"


def _install(task: Task[Any], candidate: Candidate | None) -> str:
    """With an index in reach, pip would prefer newer releases to the ones that were staged."""
    wanted = requirements_of(task.spec, candidate)
    # A package that is given by its address is staged as a wheel of that name.
    names = (line.partition(" @ ")[0] for line in wanted)
    return shlex.join(["pip", "install", "--no-index", *names]) if wanted else ""


def read_facts(brief: str) -> dict[str, Any]:
    """The JSON block of a brief, as the scripted controls read it."""
    match = _FACTS.search(brief)
    facts: dict[str, Any] = json.loads(match[1]) if match else {}
    return facts
