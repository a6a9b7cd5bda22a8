"""A folder of skills in the `SKILL.md` convention. It is read whole, so that it cannot change."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.base.errors import UserError
from harness.base.untrusted import printable
from tracks.kit.text import decode

SKILL_FILE = "SKILL.md"
INSIDE, VARIABLE = "/skills", "SKILLS_DIR"
MAX_SKILLS, MAX_FILES, MAX_BYTES = 100, 2000, 32 << 20
_MAX_HEAD, _MAX_DESCRIPTION = 10_000, 1024
_HEAD = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_NOISE = ("__pycache__", "__MACOSX", "Thumbs.db")


@dataclass(frozen=True)
class Skills:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By their paths, which begin with a skill's folder."""

    def __bool__(self) -> bool:
        return bool(self.files)

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
        return digest.hexdigest()[:16]

    @property
    def texts(self) -> dict[str, str]:
        """Each `SKILL.md`, by its folder."""
        paths = ((*name.partition("/"), content) for name, content in sorted(self.files.items()))
        return {folder: decode(text) for folder, _, rest, text in paths if rest == SKILL_FILE}

    @property
    def descriptions(self) -> dict[str, str]:
        return {folder: front_matter(text)["description"] for folder, text in self.texts.items()}

    def with_skill(self, name: str, text: str) -> Skills:
        return Skills({**self.files, f"{name}/{SKILL_FILE}": text.encode()})

    def write(self, folder: Path) -> Path:
        """The folder appears whole. If it exists, it is taken to hold these skills already."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".skills-", dir=folder.parent) as scratch:
            (draft := Path(scratch, "skills")).mkdir()
            for name, content in self.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
                (draft / name).chmod(0o755 if content.startswith(b"#!") else 0o644)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
        return folder


def front_matter(text: str) -> dict[str, str]:
    """Its `name` and `description`, each on one line. Raises ValueError."""
    import yaml

    if not (head := _HEAD.match(text[:_MAX_HEAD])):
        raise ValueError("it does not begin with a block between two `---` lines")
    try:
        keys = yaml.load(head[1], yaml.BaseLoader)  # every value stays text
    except (yaml.YAMLError, RecursionError):  # as with a colon in a description, which is common
        keys = dict(line.split(":", 1) for line in head[1].splitlines() if ":" in line)
    given = keys.items() if isinstance(keys, dict) else ()
    found = {key.strip().lower(): " ".join(v.split()) for key, v in given if isinstance(v, str)}
    if not 0 < len(found.get("description", "")) <= _MAX_DESCRIPTION:
        raise ValueError(f"it needs a `description` of at most {_MAX_DESCRIPTION:,} characters")
    return {"name": found.get("name", ""), "description": printable(found["description"])}


def read_skills(folder: Path | None) -> Skills:
    """`folder` holds a folder for each skill, or is one skill itself."""
    if folder is None:
        return Skills()
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise UserError(f"The skills' folder {folder} does not exist. Check the path.")
    subfolders = (path for path in sorted(root.iterdir()) if not path.name.startswith("."))
    homes = [root] if _skill_file(root) else [*filter(_skill_file, subfolders)]
    if not 0 < len(homes) <= MAX_SKILLS:
        raise UserError(
            f"{folder} has {len(homes)} skills. It needs 1 to {MAX_SKILLS}, each as NAME/SKILL.md."
        )
    files, size = dict[str, bytes](), 0
    for home in homes:
        main = _skill_file(home)
        for path in _files(home):
            if (size := size + path.stat().st_size) > MAX_BYTES or len(files) == MAX_FILES:
                limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                raise UserError(f"{folder} has over {limit}. Put weights in --model-cache.")
            name = SKILL_FILE if path == main else path.relative_to(home).as_posix()
            files[f"{home.name}/{name}"] = _checked(path) if path == main else path.read_bytes()
    return Skills(files)


def _skill_file(folder: Path) -> Path | None:
    entries = sorted(folder.iterdir()) if folder.is_dir() else ()
    return next((p for p in entries if p.name.lower() == SKILL_FILE.lower() and p.is_file()), None)


def _files(home: Path) -> Iterator[Path]:
    """A link could bring a task's references or the user's keys into the sandbox."""
    for parent, subfolders, names in os.walk(home):
        subfolders[:] = [n for n in sorted(subfolders) if n[0] != "." and n not in _NOISE]
        for name in (*subfolders, *(n for n in sorted(names) if n[0] != "." and n not in _NOISE)):
            if (path := Path(parent, name)).is_symlink():
                raise UserError(f"{path} is a link, which a skill may not hold. Copy the file.")
            if path.is_file():
                yield path


def _checked(path: Path) -> bytes:
    """As UTF-8 with line feeds, so that its hash does not depend on who saved it."""
    try:
        front_matter(text := decode(path.read_bytes()))
    except ValueError as error:
        raise UserError(f"{path} is no skill: {error}. See docs/skills.md.") from None
    return text.encode()
