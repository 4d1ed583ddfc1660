"""A structure's voxels, kept only inside their bounding box so that many structures fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contour_node.core.geometry import Box, Floats, Geometry

Bools = NDArray[np.bool_]

_NOWHERE: Box = (slice(0, 0),) * 3


@dataclass(frozen=True, eq=False)
class Mask:
    """Build one with `of` or `empty`, which keep the box tight."""

    geometry: Geometry
    box: Box
    voxels_zyx: Bools

    @classmethod
    def empty(cls, geometry: Geometry) -> Mask:
        return cls(geometry, _NOWHERE, np.zeros((0, 0, 0), dtype=bool))

    @classmethod
    def of(cls, geometry: Geometry, voxels_zyx: Bools, box: Box | None = None) -> Mask:
        """From the voxels of the whole grid, or of a box in it."""
        shadow_yx = np.asarray(voxels_zyx.any(axis=0))
        if not shadow_yx.any():
            return cls.empty(geometry)
        profiles = (
            voxels_zyx.any(axis=(1, 2)),
            shadow_yx.any(axis=1),
            shadow_yx.any(axis=0),
        )
        tight = tuple(
            slice(int(at[0]), int(at[-1]) + 1) for at in map(np.flatnonzero, profiles)
        )
        starts = [side.start for side in box or geometry.whole]
        return cls(geometry, shifted(tight, starts), voxels_zyx[tight].copy())

    def __bool__(self) -> bool:
        return self.voxels_zyx.size > 0

    def __or__(self, other: Mask) -> Mask:
        return union([self, other], self.geometry)

    def __and__(self, other: Mask) -> Mask:
        _require_on(self.geometry, other)
        return self.changed(lambda voxels: voxels & other.within(self.box))

    def __sub__(self, other: Mask) -> Mask:
        _require_on(self.geometry, other)
        return self.changed(lambda voxels: voxels & ~other.within(self.box))

    def same_as(self, other: Mask) -> bool:
        _require_on(self.geometry, other)
        return self.box == other.box and np.array_equal(
            self.voxels_zyx, other.voxels_zyx
        )

    def changed(self, change: Callable[[Bools], Bools]) -> Mask:
        """Apply a change that needs no room outside the box."""
        return (
            Mask.of(self.geometry, change(self.voxels_zyx), self.box) if self else self
        )

    def within(self, box: Box) -> Bools:
        """The voxels of any box, which may reach beyond the grid."""
        voxels = np.zeros([side.stop - side.start for side in box], dtype=bool)
        if shared := overlap(self.box, box):
            source = shifted(shared, [-side.start for side in self.box])
            voxels[shifted(shared, [-side.start for side in box])] = self.voxels_zyx[
                source
            ]
        return voxels

    def dense(self) -> Bools:
        return self.within(self.geometry.whole)

    def corners_lps(self, margin_mm_zyx: ArrayLike) -> Floats:
        """Of its box, moved outwards."""
        grid = self.geometry.crop(self.box)
        return grid.corners_lps(np.asarray(margin_mm_zyx) / grid.spacing_mm)

    @property
    def volume_cc(self) -> float:
        pixel_mm2 = np.prod(self.geometry.pixel_spacing_mm)
        pixels = np.array([np.count_nonzero(plane) for plane in self.voxels_zyx])
        return float(pixels @ self.geometry.slab_mm[self.box[0]] * pixel_mm2 / 1000)

    @property
    def centroid_lps(self) -> Floats:
        grid = self.geometry.crop(self.box)
        per_row, per_column = self.voxels_zyx.sum(axis=2), self.voxels_zyx.sum(axis=1)
        pixels = per_row.sum(axis=1)
        y = per_row @ np.arange(grid.rows) / np.maximum(pixels, 1)
        x = per_column @ np.arange(grid.columns) / np.maximum(pixels, 1)
        centres = grid.to_patient(np.column_stack([np.arange(len(pixels)), y, x]))
        weights = pixels * self.geometry.slab_mm[self.box[0]]
        return np.asarray(np.average(centres, axis=0, weights=weights))


def shifted(box: Box, by: list[int]) -> Box:
    return tuple(
        slice(s.start + step, s.stop + step) for s, step in zip(box, by, strict=True)
    )


def overlap(first: Box, second: Box) -> Box | None:
    sides = zip(first, second, strict=True)
    shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in sides)
    return shared if all(side.start < side.stop for side in shared) else None


def around(boxes: list[Box]) -> Box:
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def union(masks: list[Mask], geometry: Geometry) -> Mask:
    for mask in masks:
        _require_on(geometry, mask)
    if not (masks := [mask for mask in masks if mask]):
        return Mask.empty(geometry)
    box = around([mask.box for mask in masks])
    voxels = np.zeros([side.stop - side.start for side in box], dtype=bool)
    for mask in masks:
        voxels[shifted(mask.box, [-side.start for side in box])] |= mask.voxels_zyx
    return Mask(geometry, box, voxels)


def _require_on(geometry: Geometry, mask: Mask) -> None:
    """Equal indices on different grids are different places in the patient."""
    if not mask.geometry.same_as(geometry):
        raise ValueError("masks on different grids cannot be combined")
