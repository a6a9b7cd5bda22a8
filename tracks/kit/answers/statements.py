"""Where in a reply its answer stands: the wrappers come off, and the last statement is first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tracks.kit.answers.normalise import without_emphasis

OPEN, CLOSE = "\x02", "\x03"
"""Every kind of tag and box becomes this pair."""
REASON = r"(?:because|since|as|given|whereas|while|which|due to)\b"
_THOUGHT = re.compile(  # some chat templates supply the opening tag
    r"(?is)\A.*(?:</(?:think|thinking|thought|reasoning)>|\[/think\]|◁/think▷|<unused95>"
    r"|<\|channel\|>final<\|message\|>)"
)
_TAG = r"(?:final[ _]?)?answer|solution|conclusion"
_UNWRAP = tuple(
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (rf"<(?:{_TAG})>\s*|<\|begin_of_(?:box|solution)\|>\s*|\[answer\]\s*", OPEN),
        (rf"</(?:{_TAG})>|<\|end_of_(?:box|solution)\|>|\[/answer\]", CLOSE),
        (r"</?(?:s|[be]os|pad|end_of_turn|p|em|strong)>|<\|\w+\|>|</b>|<b>(?=.*</b>)", ""),
        (r"""["'](?:final[ _]?)?answer["'] ?: ?(?:"([^"\n]*)"|'([^'\n]*)'|([\w.-]+))""",
         rf"{OPEN}\1\2\3{CLOSE}"),
        (r"(?m)^ *```\w* *$|^ *(?:#+|>) +(?!\d)", ""),
        (r"\$\$?([^$]{1,300})\$\$?|\\[(\[]([^$]{1,300}?)\\[)\]]", r"\1\2"),
        (r"\\[,;: ]|\\q?quad\b", " "),
        (r"\\times\b", "×"),
        (r"\^\{?\\circ\}?", "°"),
        (r"\\(?=[%&])", ""),
    )
)  # fmt: skip
_COMMAND = re.compile(r"\\(?:(boxed|fbox)|text\w*|math\w+|mbox) ?\{((?:[^{}]|\{[^{}\\]*\})*)\}")
_MAX_NESTING = 4

_NOUN = r"answer|(?:correct|best|right|final) (?:option|choice|letter)"
_MARK = re.compile(
    rf"(?im)(?P<firm>{OPEN}|\b(?:{_NOUN}) ?(?:is ?)?[:\uff1a=]|\bfinal answer(?: is\b| [-–—] )"
    rf"|^(?:final |correct )?answer *(?:$|[-–—] )|答案(?:是|为|[:\uff1a])[:\uff1a]?)"
    rf"|\b(?:{_NOUN})(?: to (?:the|this|your) question| here)?"
    r" (?:is|(?:would|should|must) be)\b(?: therefore| thus)?,?"
    r"|(?P<aside>\b(?:actually|wait|correction|on (?:second thought|reflection)s?)[,.:!]? "
    r"(?:no[,.] )?(?:it is|it's|it (?:should|must) be|(?=(?:\(?[a-z]\)?(?: is correct)?|yes|no"
    r"|I'm not sure)\.?$))"
    r"|\bI(?:'ll| will| would|'d)? (?:choose|pick|select|go with|change my answer to))"
)
# Talk about an answer, which states none.
_TALK_BEFORE = re.compile(
    r"(?i)\b(?:not|wrong|incorrect|tempting|other|alternative|previous|earlier|initial|why (?:the|"
    r"this)(?: correct)?|(?:for|of|behind) (?:the|my|this)(?: correct)?"
    r"|(?:think|say|argue|assume)(?<!I think)(?<!I say)(?<!I'd say)(?<!I would say)"
    r"(?: that)? the) $"
)
_TALK_AFTER = re.compile(
    r"(?i) ?(?:not (?!sure|known|clear)|n't|based|supported|consistent|confirmed|justified|"
    r"derived|because|(?:in)?correct\b(?!:))"
)
_SUPPOSED = re.compile(r"(?i)(?:^|[.!?] )(?:if|had|were|unless)\b[^.!?]*$")
_ONE_OF_TWO = re.compile(rf"(?i)(?:\bor(?: maybe| perhaps)?(?: the)?|{CLOSE}[ ,/]*(?:and)?) ?$")
_END = re.compile(
    rf"{CLOSE}|\n|。|(?<!\bvs)[.!](?= [^a-z])|,? (?=(?:because|since)\b)|, (?={REASON})"
    r"|(?P<soft>; | [-–—] | \((?=[^)]{10})|, (?=(?:al)?though\b))"
)
_CONTEXT = 200
_MAX_TRIED = 20
"""Of statements, and of ends of one. A model that loops gives hundreds."""


@dataclass(frozen=True)
class Cut:
    """One way to end a statement's answer."""

    head: str
    after: str
    """The next sentence."""
    soft: bool = False
    """Whether the sentence goes on, as after a dash."""


@dataclass(frozen=True)
class Statement:
    text: str
    """From where the answer starts to the reply's end. CLOSE stands where a wrapper ended."""
    firm: bool = True
    """False for a turn of prose such as `the answer is`, which may lead up to no answer."""
    marked: bool = True
    """False for the whole reply."""

    def cuts(self) -> Iterator[Cut]:
        """Within the first line, shortest first."""
        for end in islice(_END.finditer(self.text), _MAX_TRIED):
            head = self.text[: end.start()].replace(CLOSE, "")
            rest = self.text[end.end() :].lstrip(CLOSE + ". \n")[:_CONTEXT]
            if head.strip():
                after = re.split(r"\n|(?<=\w\w)[.!] ", rest, maxsplit=1)[0]
                yield Cut(head, after.replace(CLOSE, ""), bool(end["soft"]))
                if end[0] == "\n":
                    return
        yield Cut(self.text.replace(CLOSE, ""), "")


def unwrapped(reply: str) -> str:
    """Without thoughts, a decoder's tokens, Markdown and LaTeX."""
    text = re.sub(f"[{OPEN}{CLOSE}\r]", "", reply)
    text = _THOUGHT.sub("", text).strip() or text
    for _ in range(_MAX_NESTING):
        text = _COMMAND.sub(lambda m: f"{OPEN}{m[2]}{CLOSE}" if m[1] else m[2], text)
    for pattern, replacement in _UNWRAP:
        text = pattern.sub(replacement, text)
    text = re.sub(r"[^\S\n]+", " ", without_emphasis(text)).replace("\u2019", "'")
    text = re.sub(rf"\s+(?={CLOSE})", "", re.sub(r" ?\n ?", "\n", text))
    return re.sub(rf"({OPEN}[^{OPEN}{CLOSE}]*{CLOSE}) ?\1", r"\1", text).strip()


def statements(reply: str) -> Iterator[Statement]:
    """Each stated answer, from the last to the first, and then the whole reply."""
    text = unwrapped(reply)
    marks = list(_MARK.finditer(text))
    for mark in islice(reversed(marks), _MAX_TRIED):
        before = text[max(0, mark.start() - _CONTEXT) : mark.start()].rpartition("\n")[2]
        after = text[mark.end() :]
        if _TALK_BEFORE.search(before) or (not mark["firm"] and _TALK_AFTER.match(after)):
            continue
        if mark is not marks[0] and not mark["firm"] and _SUPPOSED.search(before):
            continue
        if _ONE_OF_TWO.search(before.rstrip(OPEN)) and (mark[0] == OPEN or mark is not marks[0]):
            line = _MARK.sub("", re.sub(f"{CLOSE}[ ,/]*(?={OPEN})", " or ", before + mark[0]))
            yield Statement(_bare(line.replace(CLOSE, "") + after))
        elif (said := _bare(after)) and not (mark["aside"] and len(said.split("\n")[0]) > _CONTEXT):
            yield Statement(said, bool(mark["firm"]))
    yield Statement(_bare(text) or reply, marked=False)


def _bare(text: str) -> str:
    return re.sub(rf"^[\s:{CLOSE}]+", "", text.replace(OPEN, "")).rstrip(CLOSE + " \n")
