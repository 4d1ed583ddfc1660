"""The way back from logits on a model's grid to the image's own grid.

The logits are interpolated, not the labels, which keeps a coarse network's contours
smooth. Each output is interpolated only in the box where it can win. What it means to
win is for a recipe to say.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Geometry
from contour_node.core.mask import Bools, Mask, union
from contour_node.inference.resampling import resample
from contour_node.models.manifest import Label

LOSING_LOGIT = -1000.0  # what an output has beyond the edge of its box

_MIN_SLAB_PLANES = 8
# How far, in the model's voxels, a win can reach once it is interpolated.
_REACH_VOXELS_ZYX = (0.5, 1, 1)
# The neighbours that the interpolation needs around the voxels that won.
_CONTEXT_VOXELS_ZYX = (0, 2, 2)
_PARALLEL_WITHIN_MM = 1e-4
_ROUNDING_SLACK_MM = 1e-3


class Extent(NamedTuple):
    """Where one output can win within a slab."""

    model_box: Box
    image_box: Box


@dataclass(frozen=True)
class Slab:
    """The logits of a run of planes of the model's grid."""

    logits: Tensor  # (z, y, x, outputs)
    first_plane: int
    grid: Geometry  # the model's, whole
    image: Geometry

    @property
    def planes(self) -> slice:
        return slice(self.first_plane, self.first_plane + len(self.logits))

    @property
    def new_logits(self) -> Tensor:
        """The logits without the plane that the slab before this one also has."""
        if self.first_plane == 0:
            return self.logits
        return self.logits[1:]

    def extents(self, wins_yxc: Tensor) -> dict[int, Extent]:
        """The extent of each output that wins somewhere in the image, by its number.

        `wins_yxc` says for each row, column and output whether it wins in any plane.
        """
        wins_by_row = _any_along(wins_yxc, axis=1)
        wins_by_column = _any_along(wins_yxc, axis=0)
        winners = np.flatnonzero(wins_by_row.any(axis=0))

        extents = {}
        for output in winners.tolist():
            rows = _span(wins_by_row[:, output])
            columns = _span(wins_by_column[:, output])
            extent = self._extent_around(Box(self.planes, rows, columns))
            if extent.image_box.overlap(self.image.whole):
                extents[output] = extent
        return extents

    def interpolated(self, output: int, model_box: Box, image_box: Box) -> Tensor:
        """One output's logits in a box of the image."""
        logits_zyx = self.logits[:, model_box.y, model_box.x, output]
        return resample(
            logits_zyx.float(),
            source=self.grid.crop(model_box),
            target=self.image.crop(image_box),
            outside=LOSING_LOGIT,
        )

    def covers(self, image_box: Box) -> Bools:
        """Which voxels of a box of the image lie between this slab's outer planes.

        The result broadcasts to the box's shape.
        """
        low_mm, high_mm = self._bounds_mm()
        part = self.image.crop(image_box)
        slice_mm, in_plane_mm = part.distances_along(self.grid.normal)
        if np.ptp(in_plane_mm) < _PARALLEL_WITHIN_MM:
            # The slices are parallel to the slab, so one pixel speaks for each.
            in_plane_mm = in_plane_mm[:1, :1]
        is_above_low = in_plane_mm >= low_mm - slice_mm - _ROUNDING_SLACK_MM
        is_below_high = in_plane_mm <= high_mm - slice_mm + _ROUNDING_SLACK_MM
        return np.asarray(is_above_low & is_below_high)

    def _bounds_mm(self) -> tuple[float, float]:
        """The offsets of the outer planes. The first and last slabs have open ends."""
        offsets_mm = self.grid.offsets_mm
        low_mm = -np.inf
        high_mm = np.inf
        if self.planes.start > 0:
            low_mm = offsets_mm[self.planes.start]
        if self.planes.stop < len(offsets_mm):
            high_mm = offsets_mm[self.planes.stop - 1]
        return low_mm, high_mm

    def _extent_around(self, winning_box: Box) -> Extent:
        reach_lps = self.grid.crop(winning_box).corners_lps(_REACH_VOXELS_ZYX)
        with_context = winning_box.grown(_CONTEXT_VOXELS_ZYX)
        return Extent(
            model_box=with_context.clipped_to(self.grid.shape),
            image_box=self.image.box_around(reach_lps),
        )


class MaskParts:
    """Collects the part of each label's mask that each slab gives."""

    def __init__(self, labels: list[Label], image: Geometry) -> None:
        self._image = image
        self._parts: dict[str, list[Mask]] = {}
        for label in labels:
            self._parts[label.name] = []

    def add(self, parts: Iterable[tuple[Label, Mask]]) -> None:
        for label, part in parts:
            self._parts[label.name].append(part)

    def join(self) -> dict[str, Mask]:
        """The whole masks, by name. Parts are dropped once joined, to save memory."""
        masks = {}
        for name, parts in self._parts.items():
            masks[name] = union(parts, self._image)
            parts.clear()
        return masks


def overlapping_slabs(
    thin_slabs: Iterable[Tensor],
    grid: Geometry,
    image: Geometry,
) -> Iterator[Slab]:
    """Join successive logits into thicker slabs, each sharing a plane with the next.

    Every voxel of the image then lies within one slab, and none between two.
    """
    first_plane = 0
    waiting: list[Tensor] = []
    has_new_planes = False
    for thin_slab in thin_slabs:
        waiting.append(thin_slab)
        has_new_planes = True
        depth = sum(len(part) for part in waiting)
        if depth < _MIN_SLAB_PLANES:
            continue

        logits = torch.cat(waiting)
        # The shared plane is copied, since a recipe may change a slab's logits.
        waiting = [logits[-1:].clone()]
        has_new_planes = False
        yield Slab(logits, first_plane, grid, image)
        first_plane += depth - 1

    if has_new_planes:
        yield Slab(torch.cat(waiting), first_plane, grid, image)


def _any_along(flags: Tensor, axis: int) -> np.ndarray:
    return flags.byte().amax(axis).cpu().numpy()


def _span(flags: np.ndarray) -> slice:
    """The range from the first flag that is set to the last."""
    indices = np.flatnonzero(flags).tolist()
    return slice(indices[0], indices[-1] + 1)
