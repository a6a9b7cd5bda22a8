"""The harness's own Python, which stands in for an image under `local` and `bubblewrap`."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from sandboxes.base import Image, SandboxError
from sandboxes.host_settings import bundled_pip
from sandboxes.recipe import CUDA_12, FILES

REFERENCE = "host"


def interpreter() -> Path:
    """The real program behind any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def package_folders() -> list[Path]:
    folders = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return list(dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()))


def importable() -> list[Path]:
    """The package folders, and a pip if they hold none."""
    folders = package_folders()
    return folders if any((f / "pip").is_dir() for f in folders) else folders + bundled_pip()


def host_image(backend: str, image: str | None) -> Image:
    if image not in (None, *FILES, REFERENCE):
        raise SandboxError(
            f"The {backend} sandbox uses medstage's own Python and cannot start the image "
            f"{image!r}. Use --sandbox docker or --sandbox apptainer."
        )
    installed = sorted(p.name for f in package_folders() for p in f.glob("*.dist-info"))
    if image in ("full", CUDA_12) and not any(
        name.lower().startswith("monai-") for name in installed
    ):
        raise SandboxError(
            f"The {backend} sandbox uses medstage's own Python, which lacks the PyTorch and MONAI "
            f"of the image {image!r}. Install medstage's `monai` extra, or use --sandbox docker."
        )
    digest = hashlib.sha256(" ".join([sys.version, *installed]).encode()).hexdigest()
    return Image(REFERENCE, f"sha256:{digest}")
