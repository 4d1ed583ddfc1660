"""Where each voxel lies in the patient: LPS, millimetres, each slice at its own position."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Box = tuple[slice, ...]

# IHE-RO's limit, per direction cosine, for an image to count as axial.
AXIAL_TOLERANCE = 1e-3
SAME_PLACE_MM = 0.05


@dataclass(frozen=True, eq=False)
class Geometry:
    """A stack of parallel planes, which may be unevenly spaced or sheared (gantry tilt).

    Arrays are indexed (z, y, x) = (slice, row, column), whatever way the stack faces.
    """

    positions_lps: Floats  # (slices, 3): the centre of each slice's first pixel
    y_direction: Floats  # in which the row index grows
    x_direction: Floats  # in which the column index grows
    pixel_spacing_mm: tuple[float, float]  # (y, x), as in DICOM
    rows: int
    columns: int
    lone_slice_mm: float = 1.0  # the depth of a stack that has one slice
    is_mirrored: bool = (
        False  # the slices run against DICOM's normal, as some networks want
    )

    def __post_init__(self) -> None:
        if np.any(np.diff(self.offsets_mm) <= 0):
            raise ValueError("slices must be ordered along the normal")

    @classmethod
    def regular(
        cls,
        shape_zyx: ArrayLike,
        spacing_mm_zyx: ArrayLike,
        origin_lps: ArrayLike = (0, 0, 0),
        directions_zyx: ArrayLike = ((0, 0, 1), (0, 1, 0), (1, 0, 0)),
    ) -> Geometry:
        slices, rows, columns = (int(size) for size in np.asarray(shape_zyx))
        z_mm, y_mm, x_mm = (float(step) for step in np.asarray(spacing_mm_zyx))
        z, y, x = np.asarray(directions_zyx, dtype=float)
        positions = np.asarray(origin_lps) + np.outer(np.arange(slices) * z_mm, z)
        return cls(
            positions,
            y,
            x,
            (y_mm, x_mm),
            rows,
            columns,
            z_mm,
            bool(np.cross(x, y) @ z < 0),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.positions_lps), self.rows, self.columns

    @property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    @cached_property
    def normal(self) -> Floats:
        normal = np.cross(self.x_direction, self.y_direction) * (
            -1 if self.is_mirrored else 1
        )
        return np.asarray(normal / np.linalg.norm(normal))

    @property
    def directions_zyx(self) -> Floats:
        return np.stack([self.normal, self.y_direction, self.x_direction])

    @cached_property
    def offsets_mm(self) -> Floats:
        """Each slice's distance from the origin, along the normal."""
        return self.positions_lps @ self.normal

    @cached_property
    def slab_mm(self) -> Floats:
        """The depth that each slice stands for: half-way to each neighbour."""
        if len(self.offsets_mm) == 1:
            return np.array([self.lone_slice_mm])
        return np.asarray(np.gradient(self.offsets_mm))

    @property
    def spacing_mm(self) -> Floats:
        """(z, y, x), with the usual step for z."""
        return np.array([np.median(self.slab_mm), *self.pixel_spacing_mm])

    @property
    def upright_spacing_mm(self) -> Floats:
        """The spacing of the axes nearest to superior, posterior and left."""
        return np.asarray(
            self.spacing_mm[np.abs(self.directions_zyx).argmax(axis=0)[::-1]]
        )

    @property
    def is_axial(self) -> bool:
        in_plane = np.abs(self.directions_zyx[1:])
        return bool(np.all(np.minimum(in_plane, 1 - in_plane) <= AXIAL_TOLERANCE)) and (
            self.axial_axis == 0
        )

    @property
    def axial_axis(self) -> int:
        """The array axis that runs most nearly from feet to head."""
        return int(np.argmax(np.abs(self.directions_zyx[:, 2])))

    @property
    def side_letters(self) -> str:
        """The patient's directions at a picture's left and right edges."""
        axis = int(np.abs(self.x_direction).argmax())
        return ("RL", "AP", "IS")[axis][:: 1 if self.x_direction[axis] > 0 else -1]

    def same_as(self, other: Geometry) -> bool:
        """Whether both have the same voxels in the same places, to within rounding."""
        if self is other:
            return True
        return (
            self.shape == other.shape
            and np.allclose(
                self.positions_lps, other.positions_lps, rtol=0, atol=SAME_PLACE_MM
            )
            and np.allclose(
                self.corners_lps(), other.corners_lps(), rtol=0, atol=SAME_PLACE_MM
            )
        )

    def axis_mm(self, axis: int) -> Floats:
        """Voxel centres along one array axis, from the first."""
        if axis == 0:
            return np.asarray(self.offsets_mm - self.offsets_mm[0])
        return np.asarray(
            np.arange(self.shape[axis]) * self.pixel_spacing_mm[axis - 1], dtype=float
        )

    def to_patient(self, index_zyx: ArrayLike) -> Floats:
        """(..., 3) voxel indices, whole or not, as points in the patient."""
        index = np.asarray(index_zyx, dtype=float)
        return np.asarray(
            self._origin_at(index[..., 0]) + index[..., 1:] @ self.pixel_steps_lps
        )

    def to_index(self, points_lps: ArrayLike) -> Floats:
        """The inverse of `to_patient`."""
        points = np.asarray(points_lps, dtype=float)
        offsets = self._knots @ self.normal
        distance = points @ self.normal
        below = np.clip(np.searchsorted(offsets, distance) - 1, 0, len(offsets) - 2)
        z = below + (distance - offsets[below]) / np.diff(offsets)[below]
        steps = self.pixel_steps_lps
        yx = (points - self._origin_at(z)) @ np.linalg.solve(steps @ steps.T, steps).T
        return np.concatenate([z[..., None], yx], axis=-1)

    def distances_along(self, direction_lps: Floats) -> tuple[Floats, Floats]:
        """Each voxel's distance from the origin, as parts to add: (z, 1, 1) and (y, x)."""
        y, x = self.directions_zyx[1:] @ direction_lps
        in_plane = self.axis_mm(1)[:, None] * y + self.axis_mm(2) * x
        return (self.positions_lps @ direction_lps)[:, None, None], in_plane

    def crop(self, box: Box) -> Geometry:
        z, y, x = box
        return replace(
            self,
            positions_lps=self.positions_lps[z]
            + np.array([y.start, x.start]) @ self.pixel_steps_lps,
            rows=y.stop - y.start,
            columns=x.stop - x.start,
            lone_slice_mm=float(self.slab_mm[z.start]),
        )

    def corners_lps(self, margin_voxels: ArrayLike = 0.0) -> Floats:
        """The centres of the eight corner voxels, moved outwards by a margin."""
        margins = np.broadcast_to(margin_voxels, 3)
        ends = [
            (-margin, size - 1 + margin)
            for size, margin in zip(self.shape, margins, strict=True)
        ]
        return self.to_patient(list(product(*ends)))

    def box_around(self, points_lps: Floats) -> Box:
        """The part of this grid that holds the points; it may be empty."""
        index = self.to_index(points_lps)
        starts = np.clip(np.floor(index.min(axis=0)), 0, self.shape).astype(int)
        stops = np.clip(np.ceil(index.max(axis=0)) + 1, 0, self.shape).astype(int)
        return tuple(slice(int(a), int(b)) for a, b in zip(starts, stops, strict=True))

    def upright(self, spacing_mm_zyx: ArrayLike) -> Geometry:
        """A regular grid on the patient's own axes that covers this one and shares its centre."""
        corners = self.corners_lps()
        low, high = corners.min(axis=0), corners.max(axis=0)
        spacing = np.asarray(spacing_mm_zyx, dtype=float)[::-1]
        steps = np.ceil((high - low) / spacing - 1e-3)
        origin = (low + high - steps * spacing) / 2
        return Geometry.regular(steps[::-1] + 1, spacing[::-1], origin)

    @cached_property
    def pixel_steps_lps(self) -> Floats:
        """The move from one row to the next, and from one column to the next."""
        return np.asarray(
            self.directions_zyx[1:] * np.array(self.pixel_spacing_mm)[:, None]
        )

    @cached_property
    def _knots(self) -> Floats:
        if len(self.positions_lps) > 1:
            return self.positions_lps
        return self.positions_lps + np.outer([0, self.lone_slice_mm], self.normal)

    def _origin_at(self, z: Floats) -> Floats:
        below = np.clip(np.floor(z), 0, len(self._knots) - 2).astype(int)
        steps = np.diff(self._knots, axis=0)
        return np.asarray(self._knots[below] + (z - below)[..., None] * steps[below])
