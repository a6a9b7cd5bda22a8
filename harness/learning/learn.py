"""Play, write a skill, and keep it only if it helps on other tasks. Then test on yet others.

Nothing is stored but the batches and the learner's replies. A resumed `learn` goes through the
same steps, finds those that are done, and comes to the same decisions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from harness.base.errors import UserError
from harness.base.paired import keep_change
from harness.base.stored import Stored, Versioned, save
from harness.batch.claims import names_in, try_claim
from harness.learning.batches import SKILLS, Batches, Played
from harness.learning.learner import Learner
from harness.machine.disk import remove_tree
from harness.machine.skills import Skills, read_skills
from harness.records.result import Result
from harness.report.statistics import Cell, Difference, difference

LEARNED_FILE = "learned.json"
_FAILURES_SHOWN = 3
_PERFECT = 0.995


class Round(Stored):
    outcome: Literal["kept", "refused", "unusable", "no failures", "no budget"]
    skill: str = ""
    why: str = ""
    gain: float | None = None
    """On the tasks to choose by, where a kept skill looks better than it is."""
    p: float | None = None


class Learned(Versioned):
    score: str
    rounds: tuple[Round, ...]
    skills: str | None
    """The hash of those in the end."""
    test: Difference | None
    """From the first skills to the last. None, and not played, if they are the same."""
    cost_usd: float | None


class Learning:
    def __init__(self, batches: Batches, out: Path, tell: Callable[[str], None]) -> None:
        self._batches, self._course, self._out, self._tell = batches, batches.course, out, tell
        self._score = self._course.options.score
        self._learner = Learner(self._course.learner, batches.root / "learner", self._score)
        self._first = self._skills = read_skills(self._course.grid.agents[0].skills)
        self._played: dict[str, Played] = {}
        self._coached = 0.0
        self._tried: list[str] = []

    def run(self) -> Learned:
        self._check_out()
        (root := self._batches.root).mkdir(parents=True, exist_ok=True)
        if not (claim := try_claim(root / ".claims" / "learn")):
            raise UserError(f"Another `medstage learn` is at work in {root}. Wait for it.")
        with claim:
            rounds: list[Round] = []
            for number in range(1, self._course.options.rounds + 1):
                rounds.append(last := self._round(number))
                self._tell(f"Round {number}: {describe(last)}")
                if last.outcome == "no budget":
                    break
            self._publish()
            learned = Learned(
                score=self._score,
                rounds=tuple(rounds),
                skills=self._skills.hash if self._skills else None,
                test=self._test(),
                cost_usd=self._cost(),
            )
            save(root / LEARNED_FILE, learned)
        return learned

    def _round(self, number: int) -> Round:
        course = self._course
        if not self._affords(number):
            return Round(outcome="no budget")
        played = self._play("train", course.train(number), self._skills)
        scored = [(score, run) for run in played if (score := self._of(run)) is not None]
        worst = sorted(scored, key=lambda pair: pair[0])
        # A violation has fetched references, which its trace may show.
        failures = [run for score, run in worst if score < _PERFECT and run.status != "violation"]
        if not failures:
            return Round(outcome="no failures")
        shown = failures[:_FAILURES_SHOWN]
        proposal = self._learner.propose(self._skills, shown, self._tried, self._left())
        self._coached += proposal.cost_usd
        if proposal.fault:
            self._tried.append(f"A reply was no skill: {proposal.fault}.")
            return Round(outcome="unusable", why=proposal.fault)
        changed = self._skills.with_skill(proposal.name, proposal.text)
        before, after = (self._play("choose", course.choose, s) for s in (self._skills, changed))
        found = keep_change([*map(self._of, before)], [*map(self._of, after)], course.alpha)
        if found.keep:
            self._skills = changed
            self._publish()
        else:
            self._tried.append(f"This was not shown to help:\n{proposal.text}")
        outcome: Literal["kept", "refused"] = "kept" if found.keep else "refused"
        return Round(outcome=outcome, skill=proposal.name, gain=found.gain, p=found.p)

    def _affords(self, number: int) -> bool:
        """Whether this round and the test are likely to fit, by the mean cost of a run so far."""
        course, played = self._course, self._played.values()
        if course.grid.budget is None or not played:
            return True
        spent = sum(one.cost_usd for one in played)
        mean = spent / sum(len(one.results) for one in played)
        sets = course.train(number), course.choose, course.test
        train, choose, test = map(course.runs_on, sets)
        choosing = 1 if any(one.name.startswith("choose") for one in played) else 2
        ahead = mean * (train + choosing * choose + 2 * test) + self._coached / (number - 1)
        reserved = max(one.reserved_usd for one in played)
        return spent + self._coached + ahead + reserved <= course.grid.budget

    def _test(self) -> Difference | None:
        if self._skills.hash == self._first.hash:
            return None
        samples: list[dict[Cell, list[float]]] = [defaultdict(list), defaultdict(list)]
        for sample, skills in zip(samples, (self._first, self._skills), strict=True):
            for run in self._play("test", self._course.test, skills):
                if (score := self._of(run)) is not None:
                    sample[run.task, run.tier].append(score)
        return difference(*samples)

    def _play(self, step: str, tasks: Sequence[str], skills: Skills) -> list[Result]:
        played = self._batches.play(step, tasks, skills, self._left())
        self._played[played.name] = played
        return played.results

    def _of(self, run: Result) -> float | None:
        return getattr(run.scores, self._score, None)

    def _left(self) -> float | None:
        budget = self._course.grid.budget
        return None if budget is None else budget - self._batches.spent - self._learner.spent

    def _cost(self) -> float | None:
        runs = (run for played in self._played.values() for run in played.results)
        unknown = not self._learner.priced or any(run.usage.cost_usd is None for run in runs)
        return None if unknown else round(self._batches.spent + self._learner.spent, 6)

    def _check_out(self) -> None:
        """It is replaced, so it may hold only what an earlier start of this `learn` put there."""
        out, first = self._out, self._course.grid.agents[0].skills
        if first is not None and first.resolve() == out:
            raise UserError(f"{out} holds the skills to start from. Choose another --out.")
        if self._batches.root.is_relative_to(out) or out.is_relative_to(self._batches.root):
            raise UserError(f"{out} and the folder of the runs overlap. Choose another --out.")
        if out.exists() and (not out.is_dir() or names_in(out)) and not self._is_ours():
            raise UserError(f"{out} holds files that `learn` did not write. Choose another --out.")

    def _is_ours(self) -> bool:
        def listed(folder: Path) -> set[Path]:
            return {path.relative_to(folder) for path in folder.rglob("*")}

        try:
            kept = self._batches.root / SKILLS / read_skills(self._out).hash
        except UserError:
            return False
        return kept.is_dir() and listed(kept) == listed(self._out)

    def _publish(self) -> None:
        self._check_out()
        old = self._out.with_name(f".{self._out.name}.replaced")
        remove_tree(old)
        if self._out.exists():
            self._out.rename(old)
        self._skills.write(self._out)
        remove_tree(old)


def describe(one: Round) -> str:
    if one.gain is not None:
        return f"{one.outcome} {one.skill} ({one.gain * 100:+.1f} points, p = {one.p:.3f})"
    return {
        "unusable": f"the learner's reply was no skill: {one.why}",
        "no failures": "no run failed, so there was nothing to learn from",
        "no budget": "not played, so that the budget lasts for the test",
    }[one.outcome]
