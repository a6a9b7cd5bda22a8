"""Find the image that `view_image` names, and encode it for a model."""

from __future__ import annotations

import base64
import io
from pathlib import Path, PurePosixPath

from sandboxes.base import Places
from sandboxes.inside.files import Files
from tracks.core.errors import InvalidOutput
from tracks.core.evaluate import locate

MAX_IMAGE_BYTES = 32 << 20
MAX_IMAGE_PIXELS = 64_000_000
_SHOWN_SIDE = 1024
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")


def read_image(places: Places, path: str) -> bytes:
    """The file at a path of the sandbox. Raises InvalidOutput with the reason."""
    roots = {
        "$DATA_DIR": places.data,
        "${DATA_DIR}": places.data,
        "$MODELS_DIR": places.models,
        **{str(p): p for p in (places.workspace, places.data, places.models, places.tmp)},
        "/workspace": places.workspace,
        "/data": places.data,
        "/models": places.models,
        "/tmp": places.tmp,
    }
    given = PurePosixPath(path)
    prefix = next((prefix for prefix in roots if given.is_relative_to(prefix)), None)
    if prefix is not None:
        return read_within(roots[prefix], str(given.relative_to(prefix)))
    if given.is_absolute():
        raise InvalidOutput("it is not in the workspace, the data or /tmp")
    return read_within(places.workspace, path)


def read_within(root: Path, relative: str) -> bytes:
    """A background job may swap the file for a link or a pipe once it is found."""
    file = locate(root, relative, MAX_IMAGE_BYTES)
    if file is None:
        raise InvalidOutput("no such file")
    inside = f"root/{file.relative_to(root.resolve())}"
    content = Files({"root": root}).read(inside, MAX_IMAGE_BYTES)
    if content is None:
        raise InvalidOutput("it cannot be read")
    return content


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def as_png(content: bytes) -> tuple[bytes, int, int]:
    """The image as a PNG that a provider accepts, and its original width and height."""
    import numpy as np
    from PIL import Image

    from tracks.kit.drawing import grey

    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            width, height = image.size
            if width * height > MAX_IMAGE_PIXELS:
                raise InvalidOutput(f"it has over {MAX_IMAGE_PIXELS:,} pixels")
            deep = image.mode.startswith("I")  # a plain conversion would clip 16 bits to white
            shown = grey(np.asarray(image)) if deep else image.convert("RGB")
    except InvalidOutput:
        raise
    except Exception:  # Pillow raises anything at all on a damaged file
        raise InvalidOutput("it is not a PNG, JPEG, GIF, WebP or BMP image") from None
    shown.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    encoded = io.BytesIO()
    shown.save(encoded, "PNG")
    return encoded.getvalue(), width, height
