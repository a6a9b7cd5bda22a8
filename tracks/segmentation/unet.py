"""Train the U-Net candidate on the CPU, for a bounded time. This needs the `monai` extra."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.losses import DiceCELoss

from tracks.segmentation import unet_model
from tracks.segmentation.training import Example

_STEPS = 800
_LEARNING_RATE = 0.01
_MAX_SHIFT = 3


def train(examples: Sequence[Example], classes: int, seconds: float, seed: int) -> tuple[Any, int]:
    """The network, and how many steps it was trained for."""
    torch.manual_seed(abs(seed))
    rng = np.random.default_rng(abs(seed))
    network = unet_model.build(classes)
    optimiser = torch.optim.Adam(network.parameters())
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)
    began, steps = time.monotonic(), 0
    while (done := max(steps / _STEPS, (time.monotonic() - began) / seconds)) < 1:
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done)
        volume, truth = _augmented(examples[int(rng.integers(len(examples)))], rng)
        optimiser.zero_grad()
        loss(network(volume), truth).backward()
        optimiser.step()
        steps += 1
    return network.eval(), steps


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
