"""Train the U-Net candidate on the CPU, for a bounded time. This needs the `monai` extra."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.losses import DiceCELoss

from tracks.segmentation import unet_model
from tracks.segmentation.candidates import Material, finish
from tracks.segmentation.training import Example
from tracks.task import Candidate

_STEPS = 800
_LEARNING_RATE = 0.01
_MAX_SHIFT = 3


def fit_unet(folder: Path, material: Material, seconds: float, seed: int) -> Candidate:
    torch.manual_seed(abs(seed))
    rng = np.random.default_rng(abs(seed))
    classes = len(material.targets) + 1
    network = unet_model.build(classes)
    optimiser = torch.optim.Adam(network.parameters())
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)
    began, steps = time.monotonic(), 0
    while (done := max(steps / _STEPS, (time.monotonic() - began) / seconds)) < 1:
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done)
        volume, truth = _augmented(
            material.training[int(rng.integers(len(material.training)))], rng
        )
        optimiser.zero_grad()
        loss(network(volume), truth).backward()
        optimiser.step()
        steps += 1
    folder.mkdir()
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    np.savez(folder / "weights.npz", allow_pickle=False, classes=classes, **weights)
    return finish(
        folder,
        material,
        Path(unet_model.__file__),
        partial(unet_model.predict, network.eval()),
        f"A small 3-D U-Net from MONAI, trained for {steps} steps. It needs the packages torch "
        "and monai; `pip list` shows whether they are installed.",
        requires=("torch", "monai"),
    )


def _augmented(example: Example, rng: np.random.Generator) -> tuple[Any, Any]:
    """A batch of one: shifted by a few voxels, padded to the network's sides, in a new contrast."""
    multiple = unet_model.SIDE_MULTIPLE
    index = []
    for length in example[0].shape:
        side = max(length + -length % multiple, 2 * multiple)
        shift = rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1)
        index.append(np.clip(np.arange(side) + shift, 0, length - 1))
    volume, truth = (array[np.ix_(*index)].astype(np.float32) for array in example)
    volume **= np.float32(rng.uniform(0.7, 1.4))
    return torch.from_numpy(volume)[None, None], torch.from_numpy(truth)[None, None]
