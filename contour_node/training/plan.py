"""From the survey and a time budget to the manifest of the model that will be trained."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from contour_node.errors import ContourNodeError
from contour_node.models.manifest import Ints, Label, Manifest, Stage, Window
from contour_node.models.network import UNet
from contour_node.training.loop import BATCH, training_precision
from contour_node.training.survey import Survey

Size = Literal["tiny", "small", "medium", "large"]
Dimensions = Literal["3d", "2.5d", "2d"]

WINDOWS = {
    "CT": (
        Window(low=-200, high=250, mean=0, std=120),
        Window(low=-1000, high=1800, mean=0, std=700),
    ),
    # MR is scaled so that air is -1000 and bright tissue 0.
    "MR": (Window(low=-1000, high=1500, mean=-300, std=450),),
}
CONTEXT_MM = 144  # a patch should see this much of the patient...
MIN_DIAMETER_VOXELS = (
    5  # ...unless the smallest structure would then be narrower than this
)
REGION_MARGIN_MM = (15, 15, 15)
MAX_PATCH_VOXELS = 256**3
MIN_BOTTOM_VOXELS = 3  # with fewer, oneDNN's bfloat16 gradients do not repeat
ENOUGH_STEPS = 5000
_THICK_DEPTH = {"2.5d": 8, "2d": 1}


@dataclass(frozen=True)
class _Design:
    patch: Ints
    widths: tuple[int, ...]
    top_depth: int  # full resolution costs most and adds least


DESIGNS: dict[Size, _Design] = {
    "tiny": _Design((24, 24, 32), (8, 16, 32), 1),
    "small": _Design((48, 48, 64), (16, 32, 64, 96, 128), 1),
    "medium": _Design((96, 96, 128), (24, 48, 96, 160, 192), 2),
    "large": _Design((128, 128, 160), (32, 64, 128, 256, 320, 320), 2),
}


@dataclass(frozen=True)
class ModelOptions:
    """What the user asked for; the rest is planned."""

    name: str
    version: str = "1"
    dimensions: Dimensions | None = None
    patch: Ints | None = None
    spacing_mm: float | None = None
    within: str | None = (
        None  # a model that finds the same structures, for a fine pass around them
    )


def plan_model(found: Survey, options: ModelOptions, size: Size) -> Manifest:
    finder = options.within
    context_mm = CONTEXT_MM / 2 if finder else CONTEXT_MM
    drawn = [record for record in found.training if any(record.volumes_cc.values())]
    spacings, design = np.array([record.spacing_mm for record in drawn]), DESIGNS[size]
    usual_mm = np.median(spacings, axis=0)
    diameter_mm = min(
        12.4 * np.median(found.volumes_cc(n)) ** (1 / 3) for n in found.structures
    )
    planned_mm = min(context_mm / design.patch[0], diameter_mm / MIN_DIAMETER_VOXELS)
    step_mm = max(usual_mm.min(), options.spacing_mm or planned_mm)
    spacing_mm, thick = np.full(3, step_mm), int(usual_mm.argmax())
    dimensions = options.dimensions or (
        "2.5d" if usual_mm[thick] >= 2 * step_mm else "3d"
    )
    stride = 2 ** (len(design.widths) - 1)
    patch = np.array(design.patch) * (1 if dimensions == "3d" else 2)
    body = np.median([record.body_mm for record in drawn], axis=0) / spacing_mm
    bottom = np.maximum(np.ceil(body / stride), MIN_BOTTOM_VOXELS)
    patch = np.minimum(patch, bottom * stride).astype(int)
    if dimensions != "3d":
        spacing_mm[thick], patch[thick] = (
            max(usual_mm[thick], step_mm),
            _THICK_DEPTH[dimensions],
        )
    stages = _stages(design, dimensions, thick)
    return Manifest.model_validate(
        {
            "name": options.name,
            "version": options.version,
            "modality": drawn[0].modality,
            "labels": [_label(found, structure) for structure in found.structures],
            "region": finder
            and {
                "model": finder,
                "labels": found.structures,
                "margin_mm": REGION_MARGIN_MM,
            },
            "stages": stages,
            "windows": WINDOWS[drawn[0].modality],
            "spacing_mm": spacing_mm.round(2).tolist(),
            "resolution_mm": np.maximum(np.percentile(spacings, 10, axis=0), spacing_mm)
            .round(2)
            .tolist(),
            "max_spacing_mm": np.maximum(1.2 * spacings.max(axis=0), 5.5)
            .round(1)
            .tolist(),
            "patch": _fitting(options.patch, stages)
            if options.patch
            else patch.tolist(),
            "tile_step": 0.67,
        }
    )


def seconds_per_step(manifest: Manifest, device: torch.device) -> float:
    """Timed on a corner of the patch, with a third added for drawing the patches."""
    network = UNet(manifest).to(device)
    stride = _total_stride(manifest.stages)
    corner = (
        manifest.patch
        if device.type == "cuda"
        else np.minimum(manifest.patch, 2 * stride).tolist()
    )
    channels, seconds = (
        torch.randn(BATCH, len(manifest.windows), *corner, device=device),
        [],
    )
    for _ in range(3):
        started = time.perf_counter()
        with training_precision(device):
            loss = network(channels).float().mean()
        loss.backward()
        loss.item()
        seconds.append(time.perf_counter() - started)
    return 1.33 * min(seconds) * math.prod(manifest.patch) / math.prod(corner)


def _stages(design: _Design, dimensions: Dimensions, thick: int) -> list[Stage]:
    """Across thick slices nothing is pooled, and only 2.5D's top level looks at the neighbours."""
    stages = []
    for level, width in enumerate(design.widths):
        stride, kernel = [2 if level else 1] * 3, [3] * 3
        if dimensions != "3d":
            stride[thick], kernel[thick] = (
                1,
                3 if (dimensions, level) == ("2.5d", 0) else 1,
            )
        depth = 2 if level else design.top_depth
        stages.append(
            Stage.model_validate(
                {
                    "width": width,
                    "stride": stride,
                    "kernel": kernel,
                    "encoder_depth": depth,
                }
            )
        )
    return stages


def _total_stride(stages: Sequence[Stage]) -> np.ndarray:
    return np.asarray(np.prod([stage.stride for stage in stages], axis=0))


def _fitting(patch: Ints, stages: list[Stage]) -> Ints:
    stride = _total_stride(stages)
    least = np.where(stride > 1, MIN_BOTTOM_VOXELS * stride, 1)
    if (
        np.any(patch % stride)
        or np.any(patch < least)
        or math.prod(patch) > MAX_PATCH_VOXELS
    ):
        raise ContourNodeError(
            f"For this network, --patch takes multiples of {stride}, from {least}, "
            f"and up to {MAX_PATCH_VOXELS:,} voxels in all."
        )
    return patch


def _label(found: Survey, name: str) -> Label:
    low, high = np.percentile(found.volumes_cc(name), [2.5, 97.5]) * (0.75, 1.25)
    return Label(name=name, volume_range_cc=(float(f"{low:.3g}"), float(f"{high:.3g}")))
