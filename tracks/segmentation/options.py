"""The `--set` options that every segmentation layout takes. A layout adds its own in a subclass."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec

from pydantic import Field

from tracks.dataset import Request
from tracks.errors import TaskError
from tracks.extras import install_command
from tracks.task import Frozen


class Options(Frozen):
    unet: bool | None = None
    """Whether cases set aside also train a MONAI U-Net. By default, if MONAI is installed."""
    unet_seconds: float = Field(120, gt=0)
    """Training stops after this long, if its steps have not run out before."""

    @staticmethod
    def of(request: Request) -> Options:
        """These options alone, whatever else the layout takes."""
        own = {
            key: value
            for key, value in request.options.items()
            if key.strip().lower().replace("-", "_") in Options.model_fields
        }
        return replace(request, options=own).parse_options(Options)

    def wants_unet(self) -> bool:
        installed = bool(find_spec("monai") and find_spec("torch"))
        if self.unet and not installed:
            raise TaskError(f"The U-Net needs MONAI. Run {install_command('monai')}.")
        return installed if self.unet is None else self.unet
