"""The text that an action ran. It is searched, never followed, and only for what no event tells."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from harness.records import paths
from sandboxes import layout

MAX_CHARACTERS = 200_000
MAX_LINE = 1_000
"""Longer lines are cut, which bounds the time of every search."""

_PLACES = {
    "workspace": (layout.WORKSPACE, "$PWD", "/app", "/testbed"),
    "data": (f"{layout.DATA}/public", layout.DATA, "$DATA_DIR"),
    "models": (layout.MODELS, "$MODELS_DIR"),
    "cache": (layout.MODEL_CACHE, "$MODEL_CACHE"),
    "home": (layout.HOME, "$HOME", "~"),
    "tmp": (layout.TMP, "$TMPDIR"),
}
_COMMENT = re.compile(r"(?:^|(?<=\s))#(?:[ !].*)?$", re.M)
_HEREDOC = re.compile(
    r"^((?>.*?(?<!<)<<-? ?['\"]?([A-Za-z_]\w*)).*)\n((?:.*\n)*?)(?:\t*\2$|.*\Z)", re.M
)
_TARGET = re.compile(r"\b(?:cat\b[^|;&>]*(>>?)|tee( -a)?) *['\"]?([^\s'\";&|<]+)")
_ECHOED = re.compile(r"\b(?:printf|echo) (?:-e )?(['\"])([^'\"]*)\1 *(>>?) *([\w./-]+)")
_LONG_STRING = re.compile(r"('''|\"\"\")(.*?)\1", re.S)
_FILE_NAME = re.compile(r"['\"]([\w./-]+\.\w+)['\"]")
_RUNNER = r"(?<![\w.-])(?:python[\d.]*|perl|bash|sh|source|Rscript|julia|node|ruby|pytest|awk|jq)\s"
_MAKE = r"(?:^|[;&|(]|\btime|\bnohup)\s*make\b"
_PROGRAM = re.compile(rf"{_RUNNER}|{_MAKE}|(?:^|[;&|(]|\bdo|\bnohup)\s*[.~$\w]*/[\w./-]+\s", re.M)
_BLOCK = re.compile(r"^(?:(?:def|class) (\w+)|([\w./-]+) ?:(?!=)).*\n(?:[ \t)].*\n|\n)*", re.M)
_WORD = re.compile(r"\w+")
_PREDICTS = re.compile(
    r"(?<!def )\b(?:\w*(?:predict|infer|forward|generate)\w*|net|model|pipe)\(", re.I
)
_MAY_PREDICT = re.compile(
    r"(?<!def )\b\w*(?:segment|detect|denois|enhanc)\w*\(|[)\]]\(|(?<!subprocess)\.(?:run|apply)\(",
    re.I,
)
_INSTALLS = re.compile(r"\b(?:pip3?|uv|conda|mamba|apt(?:-get)?)\W+(?:-\S+ )*(?:install|add)\b")
_FETCHES = re.compile(
    r"\b(?:wget|curl|git clone|urlretrieve|urlopen|requests\.get|\w*download(?=[( ])"
    r"|tar -?[a-z]*x[a-z]*|unzip|extractall|unpack_archive)\b"
)
_MODELS = r"MODELS_DIR|/models\b|MODEL_CACHE|/model-cache"
LETTERING = re.compile(
    r"(?<!_)text\w*\(|annotate\(|label|title|\.node\(|<text|-annotate|-draw", re.I
)
"""Code that puts words on a picture."""
_TESTS = re.compile(r"\b(?:assert|raise|(?<!or )die|exit\(1\))(?!\w)")
_DETACHES = re.compile(r"(?<![&>])& *(?:$|echo|sleep|disown|\))|\bnohup\b|\bPopen\(", re.M)
_WAITS = re.compile(r"\b(?:sleep|wait|pgrep|ps|jobs)\b")
_IMAGING = re.compile(r"^.*\bimport\b.*", re.M)
_IMAGING_LIBRARY = re.compile(r"\b(?:scipy|skimage|cv2|sklearn|ImageFilter)\b")


def locate(spelt: str) -> str:
    """The observation path of a path as the agent spells it."""
    spelt = re.sub(r"[{}]", "", spelt)
    for root, names in _PLACES.items():
        for name in names:
            if f"{spelt}/".startswith(f"{name}/"):
                return posixpath.normpath(root + spelt[len(name) :])
    return posixpath.normpath(posixpath.join("workspace", spelt))


@dataclass(frozen=True)
class Source:
    command: str = ""
    """The action's code, without comments and without the files that it only types out."""
    text: str = ""
    """The command with the scripts that it ran, less the functions that nothing names."""
    literal: str = ""
    """The whole of both: what stands in here was not found out by running anything."""
    scripts: frozenset[str] = frozenset()
    runs: bool = False
    """Whether it starts a program, and does not only look at files or move them."""

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    @cached_property
    def predicts(self) -> bool:
        return self.runs and bool(_PREDICTS.search(self.text))

    @cached_property
    def may_predict(self) -> bool:
        """Enough where weights and an input were seen to be opened, though nothing came of it."""
        return self.predicts or (self.runs and bool(_MAY_PREDICT.search(self.text)))

    @cached_property
    def is_unknown(self) -> bool:
        """Whether it starts a program whose text is not at hand, such as a model's own."""
        starts = self.has(r"python\S* +(-m +(?!zipfile|json)|\S+\.py)|(?<![\w.])\./\w")
        return self.runs and starts and not (self.scripts or self.installs)

    @cached_property
    def installs(self) -> bool:
        return bool(_INSTALLS.search(self.text))

    @cached_property
    def fetches(self) -> bool:
        return bool(_FETCHES.search(self.text))

    @cached_property
    def tests(self) -> bool:
        return bool(_TESTS.search(self.text))

    @cached_property
    def detaches(self) -> bool:
        return bool(_DETACHES.search(self.command))

    @cached_property
    def waits(self) -> bool:
        return bool(_WAITS.search(self.command))

    @cached_property
    def names_data(self) -> bool:
        return self.has(r"DATA_DIR|/data\b|/public\b")

    @cached_property
    def names_models(self) -> bool:
        return self.has(_MODELS)

    @cached_property
    def lists_models(self) -> bool:
        return self.has(rf"\b(?:ls|find|tree|du|listdir|iterdir|Path)\b[^;|&\n]*(?:{_MODELS})")

    @cached_property
    def assertions(self) -> list[str]:
        """Its assertions on a name that it gets from the model or that it saves."""
        lines = self.text.splitlines()
        made = (line.partition("=")[0] for line in lines if _PREDICTS.search(line) and "=" in line)
        names = {name for spelt in made for name in _WORD.findall(spelt)}
        names.update(
            re.findall(r"(?:Image\(|dump\(\W*(?:\w+\W+)?|write\w*\(|save\(.*, )(\w+)", self.text)
        )
        if found := re.search(r"\.(assert[A-Z].*)", self.text):  # a unit test has no other job
            return [found[1][:80]]
        tests = re.findall(r"\bassert ([^\n;]*)", self.text)
        return [
            test[:80] for test in tests if names.intersection(re.findall(r"(?<![.'\"])\b\w+", test))
        ]

    @cached_property
    def thresholds(self) -> frozenset[str]:
        """The numbers that it compares values with: the steps of a method that needs no library."""
        lines = "\n".join(re.findall(r"(?m)^(?:\s*+return|[\w, \t]++=).*", self.text))
        return frozenset(re.findall(r"[<>]=? ?(-?[\d.]+)", lines)) - {"0", "1", "2"}

    @cached_property
    def filters(self) -> frozenset[str]:
        """What it calls of image-processing libraries: the steps of a classical method."""
        lines = filter(_IMAGING_LIBRARY.search, _IMAGING.findall(self.text))
        names = {name for line in lines for name in _WORD.findall(line.rpartition("import")[2])}
        calls = (call.split(".") for call in re.findall(r"(?<![\w.])([\w.]++)\(", self.text))
        called = {call[-1] for call in calls if call[0] in names}
        return frozenset(name for name in called if not re.match(r"im(read|save|write|g_as)", name))


def split(language: str, code: str) -> tuple[str, list[tuple[str, str, bool]]]:
    """The command, and each file that the code types out: its path, its text, and if it adds."""
    typed: list[tuple[str, str, bool]] = []

    def heredoc(found: re.Match[str]) -> str:
        if not (target := _TARGET.search(found[1])):
            return found[0]
        typed.append((locate(target[3]), found[3], target[1] == ">>" or bool(target[2])))
        return found[1]

    def long_string(found: re.Match[str]) -> str:
        before = found.string[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
        around = before + found.string[found.end() : found.end() + 200]
        if before.strip() and (name := _FILE_NAME.search(around)):
            edits = re.search(r"\.read(?:_text)?\(\)", found.string)  # the rest of the file stays
            typed.append((locate(name[1]), found[2] + "\n", bool(edits)))
        return '""'

    def echoed(found: re.Match[str]) -> str:
        text = found[2].replace("\\n", "\n").replace("\\t", "\t")
        typed.append((locate(found[4]), text + "\n", found[3] == ">>"))
        return f"cat > {found[4]}"

    code = _cut(code)
    command = _HEREDOC.sub(heredoc, code) if language != "python" and "<<" in code else code
    command = _ECHOED.sub(echoed, command)
    return _COMMENT.sub("", _LONG_STRING.sub(long_string, command)), typed


def source_of(
    language: str, command: str, scripts: Mapping[str, str], opened: Iterable[str]
) -> Source:
    """`scripts` are all the texts at hand, and `opened` is what the action was seen to read."""
    runs = language == "python" or bool(_PROGRAM.search(command + "\n"))
    used = {path: _cut(scripts[path]) for path in opened if path in scripts} if runs else {}
    pending = [command, *used.values()] if runs else []
    while pending:
        words = set(_WORD.findall(text := pending.pop()))
        for path in scripts.keys() - used.keys():
            if _starts(text, words, path):
                used[path] = _cut(scripts[path])
                pending.append(used[path])
    whole = "\n".join(used[path] for path in sorted(used))[:MAX_CHARACTERS] + "\n"
    bare = _COMMENT.sub("", _LONG_STRING.sub('""', whole))
    text = _named_only(command, bare) if runs else command
    return Source(command, text, f"{command}\n{whole}", frozenset(used), runs)


def _starts(text: str, words: set[str], path: str) -> bool:
    """Whether the text runs or imports that script."""
    folder, _, name = path.rpartition("/")
    stem = name.partition(".")[0]
    if stem.lower() == "makefile":
        return bool(re.search(_MAKE, text, re.M))
    if stem.startswith("__"):
        stem = paths.name_of(folder)
    if stem not in words:
        return False
    module = rf"(?:\bimport|\bfrom|-m) [\w., ]*\b{stem}\b" if name.endswith(".py") else "$^"
    started = rf"(?:{_RUNNER}|\./|executable|\bg?cc |\$\(\w+\) )[^;&|\n]*(?<!\w){re.escape(name)}"
    quoted = re.search(
        r"\b(?:exec|system|subprocess)\b|['\"]python", text
    ) and f"{name}'" in text.replace('"', "'")
    return bool(quoted or re.search(f"{module}|{started}", text))


def _named_only(command: str, scripts: str) -> str:
    """Leaves out each function, class and make target whose name stands nowhere else."""
    whole = f"{command}\n{scripts}"
    blocks: dict[str, str] = {}

    def lift(found: re.Match[str]) -> str:
        name = found[1] or paths.name_of(found[2])
        if name in ("try", "else", "except", "finally"):
            return found[0]
        blocks[name] = blocks.get(name, "") + found[0]
        return ""

    text = _BLOCK.sub(lift, whole)
    if re.search(r"pytest|unittest", command):
        return whole
    if re.search(rf"{_MAKE}\s*(?:$|[;&|>\d])", command, re.M):
        text += next((name for name in blocks if not name.startswith(".")), "")
    # Of a script's subcommands, such as `run.py check`, only the one that is asked for runs.
    asked = set(re.findall(r"(?:\.py|-m \S+) +([a-z]\w+)", command))
    if any(name.removeprefix("cmd_") in asked for name in blocks):
        offered = set(re.findall(r"['\"](\w+)['\"]", scripts)) - asked
        blocks = {n: block for n, block in blocks.items() if n.removeprefix("cmd_") not in offered}
    fresh = text
    while fresh:
        words = set(re.findall(r"[\w-]+|\w+", re.sub(r"(?m)^\s*from .*", "", fresh)))
        words |= set(_WORD.findall(" ".join(words)))
        fresh = "".join(blocks.pop(name) for name in sorted(words & blocks.keys()))
        text += fresh
    return text


def _cut(code: str) -> str:
    lines = (line[:MAX_LINE].rstrip() for line in code[:MAX_CHARACTERS].split("\n"))
    return "\n".join(filter(None, lines))
