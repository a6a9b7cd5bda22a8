"""Read a plan: the topics that it covers, and the model that it picks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

TOPICS = {
    "input": r"\b(inputs?|data\w*|images?|scans?|volumes?|slices?|questions?"
    r"|x-?rays?|radiographs?|ct|mri|cxrs?|pngs?|nifti|dicom|read(s|ing)?|load(s|ing)?)\b",
    "method": r"\b(method|model|approach|algorithm|network|pipeline|infer\w*|predict\w*|filter\w*"
    r"|threshold\w*|classif\w*|us(e|es|ing)|run(s|ning)?|appl(y|ies|ying)|install\w*"
    r"|segment|detect|denoise|enhance|generate|weights|checkpoint)\b",
    "output": r"\b(outputs?|writ\w+|sav\w+|submi\w+|export\w*|deliver\w*|produc\w+|emit\w*"
    r"|stor(e|es|ing)|mask\.nii|enhanced\.npy|(answer|boxes)\.json|report\.txt)\b",
    "check": r"\b(check\w*|validat(e|es|ed|ing)|validation(?! (score|dice|set|ssim|acc|map))"
    r"|verif\w+|pilot\w*|sanity|inspect\w*|smoke|review\w*|qc|test\w*|confirm\w*|examine"
    r"|qa|eyeball\w*|trial|dry[- ]run|overlays?|visuali[sz]\w+|assert\w*)\b",
}
CHOSEN, DOUBTED, RULED_OUT = 2, -1, -2
"""A doubt is a "not" or an "only" beside a name, which may as well be advice on its use."""
MIN_WORDS = 8
"""Fewer cannot give four topics: they are a list of keywords."""

_CHOSEN = re.compile(
    r"\b(cho(ose|sen|se|ice)|select\w*|pick\w*|decision|decided?|winner|go(ing)? with|final"
    r"|prefer\w*|adopt\w*|recommend\w*)\b|^\W*(model|method)\W*:|[✓✔✅]",
    re.I,
)
_USED = re.compile(r"\bus(e|ing)\b", re.I)
"""It chooses only what follows it: "a network using positions" is a description."""
_WEIGHED = re.compile(r"\b(if|could|might|consider\w*|tried)\b", re.I)
_RULED_OUT = re.compile(r"\b(reject\w*|discard\w*|unsuit\w*|unfit|rule[sd]? out|excluded)\b", re.I)
_DOUBTED = re.compile(
    rf"{_RULED_OUT.pattern}|\b(cannot|can't|won't|don't|doesn't|not|no|avoid\w*|skip\w*|wrong|weaker"
    r"|worse|lower|only|lacks?|drop\w*|fall-?back|back-?up|alternatives?|runner-up)\b|[✗✘❌]",
    re.I,
)
_BEFORE_LOSER = re.compile(
    r"(\b(not|over|than|instead of|unlike|against|vs\.?|avoid)|(not|n't) use)\W*(the \W*)?$", re.I
)
_LOSER = re.compile(r"\bnot\W{1,3}(the )?\0", re.I)
"""In "this one, not that one", the "not" says nothing against the first."""
_CLAUSE_END = re.compile(r"[;\n]|\.\s|, (?:so|and)\b|\b(?:because|since|while|whereas|but)\b")
_HEADING = re.compile(r"^\s*(#+ .*|[^\n]{1,40}:\s*)$")


def missing_topics(text: str, models: Sequence[str] = ()) -> list[str]:
    """To name one of `models` is to give a method."""
    missing = [topic for topic, words in TOPICS.items() if not re.search(words, text, re.I)]
    return [topic for topic in missing if topic != "method" or not stances(text, models)]


def is_too_short(text: str) -> bool:
    return len(set(re.findall(r"\w+", text.lower()))) < MIN_WORDS


def stances(text: str, names: Sequence[str]) -> dict[str, int]:
    """For each model that the plan names: above 0 if it is chosen, below 0 if it is rejected."""
    if not names:
        return {}
    ordered = sorted(names, key=len, reverse=True)
    spelt = "|".join(f"({_spelling(name)})" for name in ordered)
    mention = re.compile(rf"(?<![a-z0-9_-])(?:{spelt})(?![a-z0-9]|[-_][a-z0-9])", re.I)
    found: dict[str, list[int]] = defaultdict(list)
    for heading, clauses in _sections(text):
        named = [(clause, match) for clause in clauses for match in mention.finditer(clause)]
        usual = _stance(mention.sub("", heading), "")
        if len({match.lastindex for _, match in named}) > 1:  # "Model selection" chooses none
            usual = min(usual, 0)
        for clause, match in named:
            rest = _LOSER.sub("", mention.sub("\0", clause)).replace("\0", "")
            stance = _stance(rest, clause[: match.start()])
            found[ordered[(match.lastindex or 1) - 1]].append(stance or usual)
    return {
        name: sum(one for one in said if one != DOUBTED) or max(min(*said, 0), DOUBTED)
        for name, said in found.items()
    }


def _sections(text: str) -> list[tuple[str, list[str]]]:
    """Each heading with the clauses under it. A table's row is one clause."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line in text.splitlines():
        clauses = [line] if "|" in line else _CLAUSE_END.split(line)
        sections[-1][1].extend(clause[:1000] for clause in clauses)
        if _HEADING.match(line):
            sections.append((line, []))
    return sections


def _spelling(name: str) -> str:
    """A hub's model is as often named without its owner."""
    owner, _, own = name.rpartition("/")
    spelt = r"[-_ ]?".join(map(re.escape, re.split(r"[-_ ]", own)))
    return f"(?:{re.escape(owner)}/)?{spelt}" if owner else spelt


def _stance(clause: str, before: str) -> int:
    if _BEFORE_LOSER.search(before):
        return RULED_OUT
    if _WEIGHED.search(before):
        return 0
    if (_CHOSEN.search(before) or _USED.search(before)) and not _DOUBTED.search(before):
        return CHOSEN
    if re.search(r"\b(chosen|selected)\b", clause) and "not " not in clause:
        return 0 if _DOUBTED.search(clause) else CHOSEN
    if _DOUBTED.search(clause):
        return RULED_OUT if _RULED_OUT.search(clause) else DOUBTED
    return CHOSEN if _CHOSEN.search(clause) else 0
