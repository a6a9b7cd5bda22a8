"""Bring an answer to a form in which only its meaning-bearing differences remain."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from itertools import pairwise

_CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_SPELLINGS = {
    **{word: str(number) for number, word in enumerate(_CARDINALS.split())},
    **{
        word: f"{number} {('st', 'nd', 'rd', 'th')[min(number, 4) - 1]}"
        for number, word in enumerate(_ORDINALS.split(), 1)
    },
    **{
        prefix + ending: unit
        for prefix, unit in (("centi", "cm"), ("milli", "mm"))
        for ending in ("meter", "meters", "metre", "metres")
    },
    "%": "percent",
    "°": "degree",
    "degrees": "degree",
    "&": "and",
    "<": "less than",
    ">": "greater than",
    "+": "positive",
    # The abbreviations that the AutoMedBench authors expand.
    "bil": "bilateral",
    "bilat": "bilateral",
    "ivc": "inferior vena cava",
    "svc": "superior vena cava",
    "lv": "left ventricle",
    "rv": "right ventricle",
    "la": "left atrium",
    "ra": "right atrium",
    "lad": "left anterior descending",
    "mca": "middle cerebral artery",
    "pca": "posterior cerebral artery",
    "aca": "anterior cerebral artery",
    "ica": "internal carotid artery",
    "pe": "pulmonary embolism",
    "dvt": "deep vein thrombosis",
    "chf": "congestive heart failure",
    "cad": "coronary artery disease",
    "gi": "gastrointestinal",
    "gu": "genitourinary",
    "cns": "central nervous system",
}
_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}
_WHOLE = {"none": "0", "single": "1"}
_BEFORE_ARTICLE = {"", "and", "as", "by", "has", "in", "is", "of", "on", "or", "to", "with"}

_KEPT = ".,-/:%&"
_LOOKALIKES = {"−": "-", "×": " x ", "\u2044": "/", "`": " ", "'": "", "\u2019": ""}
_HAN = "\u3040-\u30ff\u3400-\u9fff"
# Applied in order, to text that `_fold` has cleaned.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d,])", lambda found: found[0].replace(",", "")),
        (r"\+ ?/ ?-", "±"),
        (r"(?<=[\d%°]) ?- ?(?=-?\.?\d)", " to "),
        (r"(?<=\d) ?/ ?(?=\d)", " ÷ "),
        (r"(?<=\d):(?=\d)", " \u2236 "),
        (r"(?:(?<=\d)|(?<=\b[a-z])|(?<=\b[a-z]{2}))-(?=$|[ ,/]|\.(?!\d))", " negative "),
        (r"(?<![^ =<>≤≥:,])\+(?=\.?\d)(?<!\d \+)", ""),
    )
)
_TOKEN = re.compile(
    rf"(?P<number>(?:(?<![\w.-])-)?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+))|[{_HAN}%&]"
    rf"|[^\d\s.,/:%&{_HAN}-]+"
)
_EMPHASIS = re.compile(r"(?<![\w*])(\*\*?|__?|`{1,3})(?=\S)(.{1,300}?)\1(?![\w*])")
_ROMAN = re.compile(r"[ivx]+")


def without_emphasis(text: str) -> str:
    """Without Markdown's marks. The stars of `T2*` and `2*3 cm` mean something, and are spelt."""
    for _ in range(2):  # bold, then italic
        text = _EMPHASIS.sub(r"\2", text)
    text = re.sub(r"(?<=\d) ?\* ?(?=\d)", " x ", text)
    return re.sub(r"(?i)(?<=\b[rt]2)\*(?!\*)", " star ", text).replace("*", "")


def _fold(text: str) -> str:
    """One letter case and script form; a symbol stands alone, and most punctuation is a space."""
    # Compatibility folding alone would make 103 of 10³, and 11/2 of 1½.
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])", "^", without_emphasis(text))
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = unicodedata.normalize("NFKD", text).casefold()
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text)
    text = unicodedata.normalize("NFC", text)
    text = re.sub(r"\( ?[-−–] ?\)", " negative ", text)
    text = text.replace("<=", "≤").replace(">=", "≥")
    return " ".join("".join(map(_fold_character, text)).split())


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "Pd":
        return "-"
    if category == "Cf":
        return ""
    if category[0] in "LMNS" or character in _KEPT:
        return character
    return " "


def _number(token: str) -> str:
    whole, _, fraction = token.lstrip("-").partition(".")
    fraction = fraction.rstrip("0")
    size = (whole.lstrip("0") or "0") + (f".{fraction}" if fraction else "")
    return f"-{size}" if token.startswith("-") and size != "0" else size


def words(text: str) -> list[str]:
    """Words, numbers with their sign, and symbols, before any is respelt or dropped."""
    text = _fold(text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = "".join(f" {c} " if unicodedata.category(c)[0] == "S" else c for c in text)
    return [_number(t[0]) if t["number"] else t[0] for t in _TOKEN.finditer(text)]


def tokens(text: str) -> list[str]:
    """The normalised words of an answer. Never empty for text that is not blank."""
    found = words(text)
    if len(found) == 1 and found[0] in _WHOLE:
        return [_WHOLE[found[0]]]
    kept: list[str] = []
    for before, word, after in zip(["", *found], found, [*found[1:], ""], strict=False):
        if after and (word in ("the", "an") or _is_article(before, word, after)):
            continue
        beside_number = before[-1:].isdigit() or after[-1:].isdigit()  # 2 L, L5
        side = None if beside_number else _SIDES.get(word)
        kept += (side or _SPELLINGS.get(word, word)).split()
    return kept or text.split()


def _is_article(before: str, word: str, after: str) -> bool:
    """Not the A of `hepatitis A`, of `A and B`, or of `A.P.`."""
    named = len(after) == 1 and not after.isdigit()
    return word == "a" and before in _BEFORE_ARTICLE and not named and after not in ("and", "or")


def canonical(text: str) -> str:
    """Equal for answers that match. Words are run together, so `x ray` is `xray`."""
    parts = []
    for before, token in pairwise(["", *tokens(text)]):
        numerals = _ROMAN.fullmatch(before) and _ROMAN.fullmatch(token)  # I-II is not III
        parts.append(
            token if before.isalpha() and token.isalpha() and not numerals else f" {token}"
        )
    return "".join(parts).strip()


def token_f1(answer: str, reference: str) -> float:
    given, wanted = Counter(tokens(answer)), Counter(tokens(reference))
    return 2 * (given & wanted).total() / max(given.total() + wanted.total(), 1)
