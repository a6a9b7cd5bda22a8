"""Stages a task's requirements, so that `pip install` works on a node without a network."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sandboxes import recipe
from sandboxes.base import Image, Places, Progress, Sandbox, SandboxError, SandboxSpec

STAGING_SECONDS = 7200
# Runs in the sandbox, so the wheels suit its Python, and what the image has is left out.
STAGE = """
import contextlib, json, os, re, subprocess, sys
from importlib import metadata
def pip(*arguments):
    if subprocess.run([sys.executable, "-m", "pip", *arguments]).returncode:
        sys.exit(1)
os.mkdir("wheels")
# The image's PyTorch suits the driver. Left free, pip would replace it to get a newer torchvision.
with open("requirements.txt", "r+", encoding="utf-8") as file:
    if not re.search(r"(?im)^torch *([<>=~!@]|$)", file.read()):
        with contextlib.suppress(metadata.PackageNotFoundError):
            file.write("\\ntorch==" + metadata.version("torch").partition("+")[0])
pip("install", "--quiet", "--dry-run", "--report", "plan.json", "-r", "requirements.txt")
with open("plan.json", encoding="utf-8") as plan:
    missing = [
        item["download_info"]["url"] if item["is_direct"]
        else "{name}=={version}".format(**item["metadata"])
        for item in json.load(plan)["install"]
    ]
if missing:
    pip("wheel", "--quiet", "--no-deps", "--wheel-dir", "wheels", *missing)
"""


def wheelhouse_path(folder: Path, image: Image, requirements: Sequence[str]) -> Path:
    """Where these requirements are staged for this image. It exists only once it is complete."""
    key = json.dumps([image.digest, sorted(requirements)])
    return folder / hashlib.sha256(key.encode()).hexdigest()[:16]


def stage_requirements(
    backend: type[Sandbox],
    image: Image,
    requirements: Sequence[str],
    folder: Path,
    progress: Progress,
) -> Path:
    """Download the wheels under `folder`, once, and return a `SandboxSpec.wheelhouse`."""
    target = wheelhouse_path(folder, image, requirements)
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with recipe.one_builder(folder / f".{target.name}.lock", progress, "staging packages"):
        if not target.exists():
            progress(f"Staging {', '.join(requirements)}")
            _stage(backend, image, requirements, target)
    return target


def merge_wheelhouses(wheelhouses: Sequence[Path]) -> Path | None:
    """One folder with the wheels of all, which lie side by side."""
    distinct = sorted(set(wheelhouses))
    if len(distinct) < 2:
        return distinct[0] if distinct else None
    key = hashlib.sha256(" ".join(path.name for path in distinct).encode()).hexdigest()[:16]
    target = distinct[0].with_name(key)
    if not target.exists():
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=target.parent) as scratch:
            draft = Path(scratch, "wheels")
            draft.mkdir()
            for name, wheel in {w.name: w for one in distinct for w in one.iterdir()}.items():
                try:
                    (draft / name).hardlink_to(wheel)
                except OSError:
                    shutil.copyfile(wheel, draft / name)
            _publish(draft, target)
    return target


def _publish(draft: Path, target: Path) -> None:
    try:
        draft.rename(target)
    except OSError:
        if not target.exists():  # otherwise another run finished first
            raise


def _stage(backend: type[Sandbox], image: Image, requirements: Sequence[str], target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=target.parent) as scratch:
        names = ("workspace", "data", "models", "tmp", "home")
        for name in names:
            Path(scratch, name).mkdir()
        places = Places(**{name: Path(scratch, name) for name in names})
        (places.workspace / "requirements.txt").write_text("\n".join(requirements), "utf-8")
        env, mounts = recipe.pip_access()
        spec = SandboxSpec(places, image, network="open", env=env, mounts=mounts)
        with backend(spec) as sandbox:
            result = sandbox.execute("python", STAGE, STAGING_SECONDS)
        if result.exit_code != 0:
            lines = result.stderr.splitlines()
            # pip ends a conflict with a link to its manual, and names the packages before that.
            errors = [line for line in lines if line.startswith("ERROR:") and "visit" not in line]
            why = recipe.report(errors or lines, lambda _: None)
            raise SandboxError(
                f"The requirements {', '.join(requirements)} could not be staged: {why} "
                "Correct them in task.toml, or fetch on a machine that reaches pip's index."
            )
        _publish(places.workspace / "wheels", target)
