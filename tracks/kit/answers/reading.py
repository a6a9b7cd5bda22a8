"""What a reply commits to: one option, yes or no, or a few words.

The last stated answer counts, and discussion after it does not undo it. A hedge commits to nothing.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping

from tracks.kit.answers.normalise import canonical, without_emphasis, words
from tracks.kit.answers.statements import CLOSE, REASON, Cut, Statement, statements

PROFILE = "answers-2"
"""Raise it when a reply is read differently, so that old and new scores are never pooled."""

_POLAR = {
    **dict.fromkeys(("yes", "y", "yeah", "yep", "true", "present", "positive"), "yes"),
    **dict.fromkeys(("no", "n", "nope", "false", "absent", "negative", "notpresent"), "no"),
}
_OPPOSITES = ({"present", "notpresent", "absent"}, {"positive", "negative"})
_ASKS_YES_OR_NO = {"is", "are", "was", "were", "do", "does", "did", "has", "have", "can"}
_OPENS_IT = {"or", "vs", "versus", "you", "what", "which", "where", "how", "why", "describe"}
_HEADING = re.compile(r"(?i)\W*(?:explanation|reason(?:ing)?|rationale|justification|why)\b")
_MAYBE = r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also|equally) be)"
_SECOND_THOUGHT = re.compile(
    rf"(?i)^\W*(?:or\b|/|(?:(?:but|though|although|however|and),? )?(?:it |this )?{_MAYBE}\b)"
    rf"|\bor {_MAYBE}\b"
)
_NO_ANSWER = re.compile(
    r"(?i)\W*(?:(?:but|i|i'm|am|it|is|really) )*(?:not sure|unsure|unknown|unclear|uncertain|"
    r"none(?: of \w+ \w+)?|(?:do not|don't) know|(?:cannot|can't) (?:tell|say|be determined|"
    r"see (?:the|any) images?))\W*$"
)
_REMARK = re.compile(rf"(?i)^(?:{REASON}|not\b|hope\b|thank)|\b(?:is|are|it|it's)\b|:")
_LIST_ITEM_WORDS = 3
_YES_HEDGED = re.compile(r"^yes ?/? ?no\b|\bno ?(?:$|[^\w ]|0?\.\d|(?:or|and|maybe|yes)\b)")
_OR_NOT = re.compile(r"\bor (?:maybe |perhaps |possibly )?(?:not ?(?:$|[^\w ])|no ?(?:$|[^\w ]))")
_NO_ALONE = re.compile(r"no ?(?:$|[^\w -]|- |(?:it|its|there|the|this|they|these|not|because)\b)")
_ABSTAINS = re.compile(
    r"\b(?:not sure|unsure|(?:cannot|can't|unable to) (?:tell|say|determine|\w+ (?:the )?images?)"
    r"|^no images?)\b"
)
_FILLER = frozenset(
    {"is", "are", "can", "be", "of", "for", "evidence", "sign", "signs", "obvious", "definite"}
    | {"seen", "present", "visible", "identified", "noted", "detected", "observed"}
)

# A letter after one of these is part of a name, as in `hepatitis B`.
_NAMING = (
    "vitamin|hepatitis|influenza|type|group|class|grade|stage|factor|protein|cyclin|troponin|"
    "figure|fig|panel|image|frame|label|arrow|zone|segment|stanford|pugh"
)
_NAMED = re.compile(rf"(?i)\b(?:{_NAMING}) $|\d ?°? ?$")
_REJECTED_BEFORE = re.compile(
    r"(?i)(?:\bnot|n't|\bneither|\bnor|\bthan|\binstead of|\bexcept|\bunlike|\bexclude|\brule out"
    r"|\banything but)(?: be| choose| pick| (?:think|believe)(?: it is| it's)?)?"
    r" (?:option |choice )?(?:\w(?:,|,? n?or) )*(?<!, )[(\[]?$"
)
_REJECTED_AFTER = re.compile(
    r"(?i)[)\]]? (?:(?:is|does|ca|would)n't|cannot|(?:is|seems|does|would|can be) "
    r"(?:not|wrong|incorrect|false|unlikely|less|excluded|ruled))\b"
)
_CUE = re.compile(r"(?i)\b(?:option|choice|letter|choose|pick|select) [(\[]?$")
_CONCLUSION = re.compile(r"(?i)\b(?:so|is|thus|therefore|hence),? $")
_STANDS_ALONE = re.compile(r" ?(?:$|[.,:;()\]!?/\n]|[-–—] |(?:or|and|is|because|since)\b)")
_ALTERNATIVE = r"[)\]]?(?:[ ,/&(\[]|\b(?:or|and|maybe|possibly|perhaps|option)\b){1,12}"
_NOT_LETTERS = re.compile(r"(?i)(?<!\w)(?:n ?/ ?a|n\.a|q ?& ?a|h ?& ?e)(?!\w)")
_SPECIES = re.compile(r"\.? ?(?:coli|diff|difficile|albicans|pylori|influenzae|fumigatus|cereus)\b")
_LABELLED_A = re.compile(r"(?i)\W*a ?[.:)\]-]")
_CONTEXT = 40
_FIRST_MASK = 0xE000  # private-use characters stand for the options' texts


def _plain(text: str) -> str:
    """Without Markdown's emphasis, quotes and repeated blanks."""
    text = unicodedata.normalize("NFKC", without_emphasis(text)).replace("\u2019", "'")
    text = re.sub(r'[_`"“”{}$\u200b\ufeff\ue000-\uf8ff]', "", text)
    return re.sub(r"[^\S\n]+", " ", text).strip(" \n'")


def _last(reply: str, read: Callable[[Statement], set[str]]) -> str | None:
    """`read` gives all that a statement commits to. Prose that commits to nothing is passed by."""
    for statement in statements(reply):
        found = read(statement)
        if found or statement.firm or _NO_ANSWER.match(next(statement.cuts()).head):
            return (found.pop() or None) if len(found) == 1 else None
    return None


def wordings(reply: str) -> list[str]:
    """An open answer as it may be meant, shortest first: with and without what follows it."""
    said = list(statements(reply))
    # Prose such as `the answer is clear from the image` leaves an earlier `Answer:` standing.
    last = next((s for s in said if s.marked and (s.firm or _is_short(s))), said[0])
    found = []
    for cut in last.cuts():
        head, after = cut.head, cut.after
        listed = (cut.soft or 0 < len(words(after)) <= _LIST_ITEM_WORDS) and not _REMARK.search(
            after
        )
        if _SECOND_THOUGHT.search(after) or _NO_ANSWER.match(after):
            break
        numbers_a_line = after and head.isdecimal() and last.text.startswith(f"{head}. ")
        if not listed and not (numbers_a_line and not last.marked):
            found.append(head.strip())
        elif f"{head}\n" in last.text:
            break
    return [*found, last.text.replace(CLOSE, "")]


def _is_short(statement: Statement) -> bool:
    return len(words(next(statement.cuts()).head)) <= _LIST_ITEM_WORDS


def stated(reply: str) -> str:
    """The words of the answer, without wrappers and discussion."""
    return wordings(reply)[0]


def asks_yes_or_no(question: str) -> bool:
    asked = words(question)
    return bool(asked) and asked[0] in _ASKS_YES_OR_NO and not _OPENS_IT & set(asked)


def _polar_word(word: str, question: str) -> str | None:
    """`Absent` says no, unless the question is whether something is absent."""
    pair = next((pair for pair in _OPPOSITES if word in pair), set())
    if {_POLAR[asked] for asked in pair.intersection(words(question))} == {"no"}:
        return "yes" if _POLAR[word] == "no" else "no"
    return _POLAR.get(word)


def reference_polarity(reference: str, question: str) -> str | None:
    """`yes` or `no`, also where a table writes `Y`, `1` or `present` for a yes/no question."""
    word = canonical(reference)
    if word in ("yes", "no", "true", "false"):
        return _POLAR[word]
    if not asks_yes_or_no(question):
        return None
    return {"1": "yes", "0": "no"}.get(word) or _polar_word(word, question)


def polarity(reply: str, question: str = "") -> str | None:
    """`yes` or `no`, for an answer that is or begins with one of them and does not hedge."""

    def read(statement: Statement) -> set[str]:
        cut = next(statement.cuts())
        head, after = cut.head, cut.after
        said = _polarity(head, question)
        if said is None and not statement.marked:  # reasons first, and the answer on the last line
            *earlier, line = statement.text.split("\n")
            alone = not any(_polarity(other, question) for other in earlier[-1:])
            return {canonical(line)} & {"yes", "no"} if alone else set()
        if said is None:
            return {""} if {"yes", "no"} & set(words(head)) else set()
        other = "no" if said == "yes" else "yes"
        doubted = _SECOND_THOUGHT.search(after) and {other, "not"} & set(words(after)[-2:])
        reversed_ = re.match(rf"(?i)\W*{other} ?(?:$|[^\w -]|\d)", after)
        return {""} if doubted or reversed_ or _NO_ANSWER.match(after) else {said}

    return _last(reply, read)


def _polarity(text: str, question: str) -> str | None:
    text = _plain(text).casefold().lstrip("([-. ")
    if whole := _polar_word(canonical(text), question):
        return whole
    first, *rest = words(text) or [""]
    if _OR_NOT.search(text) or _ABSTAINS.search(text):
        return None
    if first == "yes":
        return None if _YES_HEDGED.search(text) else "yes"
    if first != "no" or "yes" in rest:
        return None
    # `No effusion is seen` answers a question about an effusion; `No idea` answers nothing.
    denies_what_was_asked = set(rest) - _FILLER <= set(words(question))
    return "no" if _NO_ALONE.match(text) or denies_what_was_asked else None


def exact_choice(text: str, options: Mapping[str, str]) -> str | None:
    """The option whose letter, or else whose text, is the whole of `text`."""
    if text in options:  # most replies, and every reference
        return text
    bare = _plain(text).strip(" .:()[]").casefold()
    wanted = canonical(text), not _LABELLED_A.match(text)  # `A. Mass` is not `a mass`
    for same in (
        [key for key in options if key.casefold() == bare],
        [key for key, option in options.items() if option.strip() == text.strip()],
        [key for key, o in options.items() if (canonical(o), not _LABELLED_A.match(o)) == wanted],
    ):
        if len(same) == 1:
            return same[0]
    return None


def choice(reply: str, options: Mapping[str, str]) -> str | None:
    """The one option that a reply chooses; None if it names none, or several."""
    return exact_choice(reply, options) or _last(reply, _Options(options).read)


class _Options:
    def __init__(self, options: Mapping[str, str]) -> None:
        self.options = options
        self.masks = {key: chr(_FIRST_MASK + index) for index, key in enumerate(options)}
        self.keys = {key.casefold(): key for key in options}
        self.letter = rf"(?<![\w'-])(?i:{'|'.join(map(re.escape, options))})(?![\w']|[-.]\w)"
        self.text = f"[{''.join(self.masks.values())}]"

    def read(self, statement: Statement) -> set[str]:
        if exact := exact_choice(statement.text.replace(CLOSE, ""), self.options):
            return {exact}
        text = _NOT_LETTERS.sub("", _mask_texts(_plain(statement.text), self.options, self.masks))
        # The full stop of `B. Mass` ends no sentence.
        text = re.sub(
            rf"({self.letter})\.(?= {self.text} ?(?:$|[^\w ]|or\b|{self.letter}))", r"\1)", text
        )
        for cut in Statement(text).cuts():
            bare = self._bare(cut.head)
            if self._has_no_text(cut.head) and (exact := exact_choice(cut.head, self.options)):
                bare = {exact}
            if statement.marked or (bare and not self._walks_through(text)):
                chosen = bare or self._letters(cut.head) or self._leading(cut.head)
                if chosen:
                    return chosen | self._also(cut, text)
            if not cut.soft:
                break
        return set() if statement.marked else self._unmarked(text.replace(CLOSE, ""))

    def _unmarked(self, text: str) -> set[str]:
        """A letter alone at the end; else what is called correct; else any that is chosen."""
        *earlier, last = text.split("\n")
        if earlier and re.fullmatch(rf"\W*{self.letter}\W*", last) and self._has_no_text(last):
            return self._bare(last) | self._bare(earlier[-1])
        called = re.finditer(
            r"(?m)(?:^|(?<=[.,] ))([^.,\n]{1,20}) is (?:correct|right)(?:\.|$)", text
        )
        led_to = re.finditer(r"\bis:\n+(.*)(?:\n\n|$)", text)
        favoured = {key for found in (*called, *led_to) for key in self._bare(found[1])}
        return favoured or self._letters(text)

    def _has_no_text(self, text: str) -> bool:
        return not re.search(self.text, text)

    def _bare(self, text: str) -> set[str]:
        """The options named by a text that holds nothing else."""
        named = rf"{self.letter}|{self.text}"
        text = re.sub(rf"(?i)\b(?:option|choice) |\b(?:an?|the) (?={self.text})", "", text)
        if re.search(r"\w", re.sub(named, "", text)):
            return set()
        by_text = {mask: key for key, mask in self.masks.items()}
        return {by_text.get(n) or self.keys.get(n.casefold(), "") for n in re.findall(named, text)}

    def _leading(self, head: str) -> set[str]:
        """As in `Answer: B seems right`. A and I may be words, and `B cell` a name."""
        found = re.match(rf"({self.letter}) (?:seems|fits|appears|with|based|for)\b", head)
        sound = found and found[1] in self.options and not _is_ruled_out("", head[found.end(1) :])
        return {found[1]} if found and sound else set()

    def _walks_through(self, text: str) -> bool:
        """Whether the first line only opens a review of each option in turn."""
        labels = re.findall(rf"(?m)^\W*?({self.letter})[.):]", text)
        opens = not self._has_no_text(text.partition("\n")[0])
        return (
            opens
            and labels[:2] == list(self.options)[:2]
            and not any(map(_HEADING.match, text.split("\n")))
        )

    def _also(self, cut: Cut, text: str) -> set[str]:
        """The options that the next sentence keeps open, or lists as the answer was listed."""
        head, after = cut.head, re.sub(r" (?:too|as well)\b", "", cut.after)
        doubt = _SECOND_THOUGHT.search(after)
        if doubt := doubt or re.match(r"(?i)(?:but )?it (?:could|might|may) be\b", after):
            return self._bare(after[doubt.end() :]) or self._letters(after[doubt.end() :])
        if re.search(r"\b(?:also|equally) (?:be )?(?:possible|likely|correct|right)\W*$", after):
            return self._letters(re.sub(r"\b(?:could|may|might)\b", "is", after))
        if _NO_ANSWER.match(after):
            return {""}
        reviews = self._has_no_text(head) and re.match(rf"{self.letter}\) {self.text}", after)
        apart = re.match(rf"{re.escape(head)}\W*\n\n", text)
        return set() if apart or (reviews and f"\n{after}" in text) else self._bare(after)

    def _letters(self, text: str) -> set[str]:
        """The letters that running text chooses. An empty one stands for a hedge."""
        chosen = set()
        for found in re.finditer(self.letter, text):
            key = self.keys.get(found[0].casefold())
            before = text[max(0, found.start() - _CONTEXT) : found.start()]
            after = text[found.end() : found.end() + _CONTEXT]
            if key is None or _is_ruled_out(before, after):
                continue
            rest = re.sub(rf"(?:\ba )?{self.masks[key]}", "", after)
            second = re.match(rf"{_ALTERNATIVE}({self.letter})(?! [^\Wo])", rest)
            if second and second[1].casefold() != key.casefold():
                return {""}
            if _is_chosen(found[0], key, before, after, self.masks[key]):
                chosen.add("" if _labels_another_text(before, after, key, self.masks) else key)
        return chosen


def _mask_texts(text: str, options: Mapping[str, str], masks: Mapping[str, str]) -> str:
    """Hide each option's text, so that the E of `E. coli` is not taken for a letter."""
    for key in sorted(options, key=lambda key: -len(options[key])):
        option = _plain(options[key]).rstrip(".")
        if option and option.casefold() not in map(str.casefold, options):
            text = re.sub(rf"(?i)(?<!\w){re.escape(option)}(?!\w)", masks[key], text)
    return text


def _is_ruled_out(before: str, after: str) -> bool:
    """Whether the letter between these is part of a name, or is said to be wrong."""
    named = _NAMED.search(before) or _SPECIES.match(after)
    return bool(named or _REJECTED_BEFORE.search(before) or _REJECTED_AFTER.match(after))


def _is_chosen(written: str, key: str, before: str, after: str, own_text: str) -> bool:
    if written != key:  # in the other letter case it may be the article, so it needs a sign
        marked = after.startswith(")") or (not before and after.startswith((".", ":")))
        last = not after.strip(" .") and _CONCLUSION.search(before)
        return bool(marked or last or (_CUE.search(before) and _STANDS_ALONE.match(after)))
    labels_its_text = re.match(rf" {own_text} ?(?:$|[^\w ])", after)
    return bool(_CUE.search(before) or _STANDS_ALONE.match(after) or labels_its_text)


def _labels_another_text(before: str, after: str, key: str, masks: Mapping[str, str]) -> bool:
    """As in `A. Mass`, `Mass (A)` or `A. Cyst or mass`, where the mass is option C."""
    others = "".join(mask for other, mask in masks.items() if other != key)
    if others and re.search(rf"^[{others}] ?[(\[]$|^[{others}],? or $", before):
        return True
    pattern = rf"[ .:,/()\]–—-]*(?:(?:or|and) )?[{others}][ .)]*(?:$|,|or\b)"
    return bool(others and re.match(pattern, after.replace(masks[key], "", 1)))
