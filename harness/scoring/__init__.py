"""Checking and scoring of untrusted outputs, in child processes with caps."""

from harness.scoring.scorer import Scorer, ensure_scorable, score_outputs, try_metric

__all__ = ["Scorer", "ensure_scorable", "score_outputs", "try_metric"]
