"""The `open` profile: word overlap, and agreement on the 14 findings."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection
from functools import cache
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from tracks.core.base import CaseScore
from tracks.report.labeller import label, positives
from tracks.report.phrases import FINDINGS, NO_FINDING

_BLEU_ORDERS = (1, 2, 3, 4)
_DIGITS = 12  # sacrebleu works in logarithms, which leave 100.00000000000004 for a perfect match


def _spaced(character: str) -> str:
    if "\u3040" <= character <= "\u9fff" and character.isalnum():  # written without spaces
        return f" {character} "
    category = unicodedata.category(character)
    return character if category[0] in "LMN" else "" if category == "Cf" else " "


def words(text: str) -> list[str]:
    """Lower-case runs of letters and digits. On ASCII, the same as rouge-score's tokens."""
    return "".join(map(_spaced, unicodedata.normalize("NFKC", text).casefold())).split()


@cache
def _bleu(order: int) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize="none", max_ngram_order=order, smooth_method="none", effective_order=True)


@cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=words))


def bleu(report: str, reference: str) -> float:
    """The mean of sentence-level BLEU-1 to BLEU-4, with effective order and no smoothing."""
    given, wanted = " ".join(words(report)), " ".join(words(reference))
    scores = (_bleu(order).sentence_score(given, [wanted]).score for order in _BLEU_ORDERS)
    return round(fmean(scores) / 100, _DIGITS)


def rouge_l(report: str, reference: str) -> float:
    """The F1 of the longest common subsequence of the whole texts, without stemming."""
    return float(_rouge().score(reference, report)["rougeL"].fmeasure)


def agreement(hits: int, given: int, wanted: int) -> dict[str, float]:
    return {
        "precision": hits / given if given else 0.0,
        "recall": hits / wanted if wanted else 0.0,
        "f1": 2 * hits / (given + wanted) if hits else 0.0,
    }


def _in_order(findings: Collection[str]) -> list[str]:
    return [name for name in FINDINGS if name in findings and name != NO_FINDING]


def score_report(report: str | None, reference: str) -> CaseScore:
    labels = {} if report is None else label(report)
    given, wanted = positives(labels), positives(label(reference))
    counts = [len(given & wanted), len(given), len(wanted)]
    overlap = {
        "bleu": 0.0 if report is None else bleu(report, reference),
        "rouge_l": 0.0 if report is None else rouge_l(report, reference),
    }
    metrics = {
        **overlap,
        "findings": labels,
        "invented": _in_order(given - wanted),
        "omitted": _in_order(wanted - given),
        "_counts": counts,
    }
    score = fmean([*overlap.values(), *agreement(*counts).values()])
    why = (
        f"Findings of the reference: {counts[0]} of {counts[2]}. Others: {counts[1] - counts[0]}. "
        f"Word overlap: BLEU {100 * overlap['bleu']:.1f}, "
        f"ROUGE-L {100 * overlap['rouge_l']:.1f}. The score is the mean of those two and of the "
        "findings' precision, recall and F1."
    )
    return CaseScore(status="ok", score=score, metrics=metrics, why=why)


def valid_share(cases: Collection[CaseScore]) -> float:
    return fmean(case.status == "ok" for case in cases)


def open_parts(cases: Collection[CaseScore]) -> dict[str, float]:
    totals = [sum(column) for column in zip(*(c.metrics["_counts"] for c in cases), strict=True)]
    share = valid_share(cases)
    return {
        **{name: fmean(case.metrics[name] for case in cases) for name in ("bleu", "rouge_l")},
        **{f"finding_{name}": value * share for name, value in agreement(*totals).items()},
    }


def mistakes(cases: Collection[CaseScore]) -> dict[str, Any]:
    return {
        f"findings_{name}": sum(len(case.metrics[name]) for case in cases)
        for name in ("invented", "omitted")
    }
