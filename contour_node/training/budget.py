"""Choosing the size of the network and the number of steps, to fit the user's time."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel

from contour_node.models.installed import Model
from contour_node.models.manifest import Manifest
from contour_node.models.network import UNet
from contour_node.training.loop import BATCH_SIZE, training_precision
from contour_node.training.plan import (
    DESIGNS,
    ModelOptions,
    Size,
    plan_model,
    total_stride,
)
from contour_node.training.survey import Survey

ENOUGH_STEPS = 5000

_SECONDS_PER_HOUR = 3600
_TIMED_STEPS = 3
_SAMPLING_FACTOR = 1.33  # cutting the patches adds a third to a step


@dataclass(frozen=True, kw_only=True)
class BudgetOptions(ModelOptions):
    """How long the user wants to train. A size or a number of steps overrides that."""

    hours: float
    steps: int | None
    size: Size | None


class Budget(BaseModel):
    """The size and the steps that a run has settled on."""

    size: Size
    steps: int


def choose_budget(
    survey: Survey, options: BudgetOptions, start: Model | None, device: torch.device
) -> Budget:
    """Choose the largest network that gets enough steps, or else the smallest.

    `start` is the model whose weights training begins with, if there is one.
    """
    budgets: list[Budget] = []
    for size in _possible_sizes(options, start):
        manifest = plan_model(survey, options, size)
        step_seconds = _seconds_per_step(manifest, device)
        steps_in_time = round(options.hours * _SECONDS_PER_HOUR / step_seconds)
        if budgets and steps_in_time < ENOUGH_STEPS:
            break
        steps = options.steps or max(steps_in_time, 1)
        budgets.append(Budget(size=size, steps=steps))
    return budgets[-1]


def _possible_sizes(options: BudgetOptions, start: Model | None) -> list[Size]:
    """List the sizes to choose from, smallest first."""
    if options.size:
        return [options.size]
    if start:
        widths = tuple(stage.width for stage in start.manifest.stages)
        for size, design in DESIGNS.items():
            if design.widths == widths:
                return [size]
    return ["small", "medium", "large"]


def _seconds_per_step(manifest: Manifest, device: torch.device) -> float:
    """Estimate the time of a step. On a CPU, only a corner of the patch is timed."""
    network = UNet(manifest).to(device)
    timed_shape = manifest.patch
    if device.type != "cuda":
        corner = 2 * total_stride(manifest.stages)
        timed_shape = np.minimum(manifest.patch, corner).tolist()
    channel_count = len(manifest.windows)
    channels = torch.randn(BATCH_SIZE, channel_count, *timed_shape, device=device)

    seconds = []
    for _ in range(_TIMED_STEPS):
        started = time.perf_counter()
        with training_precision(device):
            loss = network(channels).float().mean()
        loss.backward()
        loss.item()  # waits for a GPU to finish
        seconds.append(time.perf_counter() - started)

    timed_share = math.prod(timed_shape) / math.prod(manifest.patch)
    return _SAMPLING_FACTOR * min(seconds) / timed_share
