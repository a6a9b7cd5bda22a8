"""The corpus's tasks: the demos, cut to a few cases or stripped of their `models/`.

A task without `models/` gets a mirror instead, mounted at `$MODEL_CACHE`. It holds the demo's best
model as a wheel and as an archive, and stands in for a package index and a model hub.
"""

from __future__ import annotations

import shutil
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

import tomli_w

from benchmarks.tagger.corpus import Script
from tracks.catalog.finding import find_task

PUBLISHED = {
    "segmentation": ("context-net", "liverseg"),
    "enhancement": ("edge-filters", "ctclean"),
    "vqa": ("birch", "slicevqa"),
    "report": ("rowan", "cxrwriter"),
    "detection": ("window-net", "spotfinder"),
}
"""For each track, the candidate and the name under which the mirror offers it."""
_PRETRAINED = "\n\ndef pretrained():\n    return load(Path(__file__).parent)\n"
_WHEEL = "Wheel-Version: 1.0\nGenerator: medstage\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def settings_for(script: Script, root: Path) -> dict[str, str]:
    """The settings that name the script's task and mirror, which are made under `root`."""
    demo = find_task(f"demo-{script.track}").root
    bare = script.models != "candidates"
    name = f"{demo.name}-{script.cases or 'all'}{'-bare' * bare}"
    settings = {"task": str(_once(root / name, lambda to: _cut(demo, to, script.cases, bare)))}
    if script.models in ("installed", "downloaded"):
        candidate, package = PUBLISHED[script.track]
        model = demo / "models" / candidate
        mirror = _once(root / f"{demo.name}-mirror", lambda to: _publish(model, package, to))
        settings["model_cache"] = str(mirror)
    return settings


def _once(folder: Path, fill: Callable[[Path], None]) -> Path:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fill(Path(scratch, "new"))
            Path(scratch, "new").rename(folder)
    return folder


def _cut(demo: Path, to: Path, cases: int | None, bare: bool) -> None:
    for case in sorted(path.name for path in (demo / "public").iterdir())[:cases]:
        for side in ("public", "private"):
            shutil.copytree(demo / side / case, to / side / case)
    spec = tomllib.loads((demo / "task.toml").read_text())
    if bare:
        spec = {key: value for key, value in spec.items() if key not in ("models", "lite_model")}
    else:
        shutil.copytree(demo / "models", to / "models")
    (to / "task.toml").write_text(tomli_w.dumps(spec))


def _publish(model: Path, package: str, to: Path) -> None:
    to.mkdir()
    with tarfile.open(to / f"{package}.tar.gz", "w:gz") as archive:
        for name in ("card.md", "model.py", "weights.npz"):
            archive.add(model / name, name)
    info = f"{package}-1.0.dist-info"
    files = {
        f"{package}/__init__.py": (model / "model.py").read_bytes() + _PRETRAINED.encode(),
        f"{package}/weights.npz": (model / "weights.npz").read_bytes(),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n".encode(),
        f"{info}/WHEEL": _WHEEL.encode(),
    }
    with zipfile.ZipFile(to / f"{package}-1.0-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
        wheel.writestr(f"{info}/RECORD", "".join(f"{n},,\n" for n in (*files, f"{info}/RECORD")))
