"""The keys that segmentation adds to `task.toml`, and the options that all its layouts take."""

from __future__ import annotations

import re
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from tracks.core.dataset import Request
from tracks.core.errors import TaskError, install_command
from tracks.core.task import Frozen, TaskSpec

IMAGE = "image.nii.gz"
MASK = "mask.nii.gz"
MAX_LABEL = 65_535
BACKGROUND = ("background", "bg", "none", "")
Label = Annotated[int, Field(ge=1, le=MAX_LABEL)]
_LESION_WORDS = re.compile(
    r"tumou?r|lesion|cancer|carcinoma|cyst(?!ic)|nodule|metasta|polyp|o?edema|h(a?e)morrhage"
    r"|infarct|effusion|necro|(?<![a-z])(mass|gtv)",
    re.IGNORECASE,
)


class SegmentationSpec(TaskSpec):
    labels: dict[Label, str]
    channels: tuple[str, ...] = ()
    """What the image holds, such as `CT`. Several lie along its fourth axis."""
    nsd_tolerance: float = Field(2.0, gt=0)
    """In mm."""
    lesions: tuple[Label, ...] | None = None
    """Labels that a case may lack, and that lesion F1 counts. By default told by their names."""
    volume_ml: dict[Label, tuple[float, float]] = {}
    """The plausible range of a label's volume. It is public: the brief states it."""

    @field_validator("labels", mode="before")
    @classmethod
    def _without_background(cls, labels: Any) -> Any:
        if not isinstance(labels, dict):
            return labels
        found: dict[int, Any] = {}
        for key, name in labels.items():
            if not str(key).strip().isdecimal():
                raise ValueError(f'{key!r} is not a label\'s number; write `1 = "kidney"`')
            if int(key) in found:
                raise ValueError(f"the label {int(key)} is given twice")
            found[int(key)] = name.strip() if isinstance(name, str) else name
        if str(found.pop(0, "background")).lower() not in BACKGROUND:
            raise ValueError("0 is the background; number the structures from 1")
        return dict(sorted(found.items()))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = {name.casefold() for name in self.labels.values()}
        if not self.labels or "" in names or len(names) < len(self.labels):
            raise ValueError("`labels` needs at least one label, each with a name of its own")
        if unknown := sorted({*(self.lesions or ()), *self.volume_ml} - set(self.labels)):
            raise ValueError(f"`lesions` or `volume_ml` names {unknown[0]}, which is not a label")
        if any(not 0 <= low < high for low, high in self.volume_ml.values()):
            raise ValueError("each range of `volume_ml` is [least, most]")
        return self

    @property
    def lesion_labels(self) -> tuple[int, ...]:
        if self.lesions is not None:
            return self.lesions
        return tuple(label for label, name in self.labels.items() if _LESION_WORDS.search(name))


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
