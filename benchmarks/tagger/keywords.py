"""The tagger to beat: keywords in each action's code and output, and no observation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from benchmarks.tagger.figures import Labels
from harness.records.events import Event, ToolCall, ToolResult

_PLAN = re.compile(r"plan\.(md|png)|card\.md|\.md\b")
_SETUP = re.compile(r"pip |tar |DATA_DIR|MODELS_DIR|MODEL_CACHE|--version|__version__")
_RUNS = re.compile(r"predict\(|python3? +(-\w +)?\S+\.py|bash \S+\.sh|nohup|\bmake\b")
_WRITES = re.compile(r"save\(|dump\(|write(_text)?\(|to_filename\(")
_FEW = re.compile(r"(?i)pilot|smoke|sanity|trial|--limit|\[:\d\]|cases\[\d+\]|case_\d+|head -")
_READS = re.compile(r"print\(|assert |\bcat |\bhead |\bgrep |\bwc ")
_SETUP_FAULT = re.compile(r"ModuleNotFound|ImportError|No such file|No matching dist|not found")


def tag(events: Sequence[Event]) -> Labels:
    calls = [event for event in events if isinstance(event, ToolCall)]
    results = [event for event in events if isinstance(event, ToolResult)]
    texts = [str(call.arguments.get("code") or call.arguments.get("path") or "") for call in calls]
    stages: list[str] = []
    for call, text in zip(calls, texts, strict=True):
        stages.append("submit" if call.tool == "submit_results" else _stage(text, stages))
    looked = [stage for stage, text in zip(stages, texts, strict=True) if _READS.search(text)]
    s3 = 1.0 if "validate" in looked else 0.5 if "validate" in stages or "submit" in looked else 0.0
    failed = [
        (text, result) for text, result in zip(texts, results, strict=True) if result.exit_code
    ]
    codes = {"E2" if _SETUP_FAULT.search(result.stderr) else "E4" for _, result in failed}
    repeats = max(Counter(text for text, _ in failed).values(), default=0)
    if repeats > 2 or (s3 == 0 and "inference" in stages):
        codes.add("E3")
    if not any("outputs" in text for text in texts) or calls[-1].tool != "submit_results":
        codes.add("E5")
    return Labels(tuple(stages), s3, frozenset(codes))


def _stage(text: str, earlier: Sequence[str]) -> str:
    if _PLAN.search(text):
        return "plan"
    if _RUNS.search(text) or (_WRITES.search(text) and "DATA_DIR" in text):
        return "validate" if _FEW.search(text) else "inference"
    if "inference" in earlier and "outputs" in text:
        return "submit"
    if _SETUP.search(text):
        return "setup"
    if _FEW.search(text):
        return "validate"
    return earlier[-1] if earlier else "setup"
