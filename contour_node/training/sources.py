"""Cases on the patient's axes, ready to cut patches from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from contour_node.anatomy.body import find_body
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask, union
from contour_node.core.volume import AIR_HU
from contour_node.inference.preparation import body_only
from contour_node.inference.resampling import resample, sample_at
from contour_node.models.manifest import Manifest
from contour_node.training.cases import TrainingCase
from contour_node.training.synthesis import LabelMap

ANYWHERE = -1


@dataclass(frozen=True)
class Source:
    above_air_hu: Callable[[Tensor, Generator], Tensor]  # at (z, y, x, 3) voxel indices
    covers: dict[
        int, tuple[Tensor, Tensor]
    ]  # by label: partial volumes in a box, and its corner
    drawn: Tensor  # (labels,)
    spacing_mm: Floats
    centres: dict[
        int, Tensor
    ]  # voxel indices inside each label, and ANYWHERE that it will look


def prepare_source(case: TrainingCase, manifest: Manifest) -> Source:
    body = find_body(case.volume)
    values, cropped = body_only(case.volume, body)
    # A grid near the model's is kept, so that a patch is interpolated once, as in inference.
    own_mm = cropped.upright_spacing_mm
    spacing_mm = np.where(
        1.5 * own_mm > manifest.spacing_mm, own_mm, manifest.spacing_mm
    )
    grid = cropped.upright(spacing_mm)
    image = resample(values, cropped, grid, AIR_HU, manifest.resolution_mm) - AIR_HU
    anywhere = (image > 0.3 * image.max().clamp(max=1667)).numpy()
    if manifest.region and (parts := union(list(case.masks.values()), body.geometry)):
        box = grid.box_around(parts.corners_lps(manifest.region.margin_mm))
        anywhere = Mask.of(grid, np.ones_like(anywhere[box]), box).to_array()
    covers, centres = {}, {ANYWHERE: torch.from_numpy(anywhere).nonzero().short()}
    for label, name in enumerate(manifest.label_names):
        if mask := case.masks.get(name):
            cover = resample(
                torch.from_numpy(mask.within(body.box)).float(),
                cropped,
                grid,
                0,
                spacing_mm,
            )
            if len(inside := (cover > 0.5).nonzero()):
                box = Mask.of(grid, (cover > 0.002).numpy()).box
                covers[label] = (
                    cover[box].half(),
                    torch.tensor([side.start for side in box]),
                )
                centres[label] = inside.short()
    drawn = torch.tensor([name in case.masks for name in manifest.label_names])
    values_at = (
        partial(_painted_at, case.label_map, grid, min(manifest.resolution_mm))
        if case.label_map
        else partial(_scanned_at, image.contiguous())
    )
    return Source(values_at, covers, drawn, spacing_mm, centres)


def _scanned_at(image: Tensor, index_zyx: Tensor, _: Generator) -> Tensor:
    return sample_at(image[None], index_zyx, "zeros")[0]


def _painted_at(
    label_map: LabelMap,
    grid: Geometry,
    resolution_mm: float,
    index_zyx: Tensor,
    random: Generator,
) -> Tensor:
    ends = torch.stack(index_zyx.flatten(0, 2).aminmax(dim=0)).numpy()
    view = grid.crop(
        grid.box_around(grid.to_patient(ends.clip(0, np.array(grid.shape) - 1)))
    )
    picture = label_map.picture(view, random, resolution_mm=resolution_mm)
    first, second = picture.geometry.to_index(grid.to_patient([(0, 0, 0), (1, 1, 1)]))
    at = index_zyx * index_zyx.new_tensor(second - first) + index_zyx.new_tensor(first)
    return _scanned_at(torch.from_numpy(picture.values_zyx), at, random)
