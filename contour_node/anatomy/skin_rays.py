"""Rays from the body's surface inwards, and the Hounsfield units along them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from contour_node.core.mask import Bools
from contour_node.structures.morphology import shrink

Index = tuple[np.ndarray, ...]  # the z, y and x of some voxels

_SPACING_MM = 3.0
_NORMAL_RADIUS_MM = 6.0
_NORMAL_DIRECTIONS = 16
_SIDESTEPS_MM = (-1.0, 0.0, 1.0)


@dataclass(frozen=True)
class Rays:
    """Each ray lies within one axial plane. Arrays of planes are indexed (z, y, x)."""

    z: np.ndarray
    starts_yx: np.ndarray  # (2, rays): the outermost pixel of the body
    inwards_yx: np.ndarray  # (2, rays): the unit normal
    pixel_mm: np.ndarray  # (2, 1)
    shape_yx: tuple[int, ...]
    area_each_mm2: float

    @classmethod
    def into(cls, body_zyx: Bools, spacing_mm: np.ndarray) -> Rays:
        plane_step, pixel_step, _ = np.maximum(_SPACING_MM // spacing_mm, 1).astype(int)
        planes = body_zyx[::plane_step]
        surface = planes & ~shrink(planes, (0, 1, 1))
        chosen = np.flatnonzero(surface)[::pixel_step]
        plane, y, x = np.unravel_index(chosen, surface.shape)
        starts_yx = np.array([y, x], dtype=np.float32)
        rays = cls(
            z=plane * plane_step,
            starts_yx=starts_yx,
            inwards_yx=np.zeros_like(starts_yx),
            pixel_mm=spacing_mm[1:, None].astype(np.float32),
            shape_yx=body_zyx.shape[1:],
            area_each_mm2=plane_step * spacing_mm[0] * pixel_step * spacing_mm[1],
        )
        return replace(rays, inwards_yx=rays._normals(body_zyx))

    def __len__(self) -> int:
        return len(self.z)

    @property
    def area_mm2(self) -> float:
        """The part of the surface that they stand for."""
        return len(self) * self.area_each_mm2

    def only(self, chosen: Bools) -> Rays:
        return replace(
            self,
            z=self.z[chosen],
            starts_yx=self.starts_yx[:, chosen],
            inwards_yx=self.inwards_yx[:, chosen],
        )

    def voxels_at(self, depth_mm: float, sideways_mm: float = 0) -> Index:
        y, x = self.inwards_yx
        along_surface_yx = np.array([x, -y])
        return self._moved(depth_mm * self.inwards_yx + sideways_mm * along_surface_yx)

    def profiles(self, hu_zyx: np.ndarray, length_mm: int) -> np.ndarray:
        """(rays, depth in mm). Against noise, each is the median of three rays abreast."""
        profiles = np.empty((len(self), length_mm), dtype=np.float32)
        for depth_mm in range(length_mm):
            left, middle, right = (
                hu_zyx[self.voxels_at(depth_mm, sideways_mm)]
                for sideways_mm in _SIDESTEPS_MM
            )
            low = np.minimum(left, right)
            high = np.maximum(left, right)
            profiles[:, depth_mm] = middle.clip(low, high)
        return profiles

    def _normals(self, body_zyx: Bools) -> np.ndarray:
        """The directions in which the body lies add up to the inward normal."""
        normals = np.zeros_like(self.starts_yx)
        for angle in np.linspace(0, 2 * np.pi, _NORMAL_DIRECTIONS, endpoint=False):
            direction = np.vstack([np.sin(angle), np.cos(angle)], dtype=np.float32)
            is_body = body_zyx[self._moved(direction * _NORMAL_RADIUS_MM)]
            normals += np.where(is_body, direction, 0)
        lengths = np.linalg.norm(normals, axis=0)
        return np.asarray(normals / np.maximum(lengths, 1e-6))

    def _moved(self, moves_mm_yx: np.ndarray) -> Index:
        points_yx = self.starts_yx + moves_mm_yx / self.pixel_mm
        last_yx = np.vstack(self.shape_yx) - 1
        y, x = np.rint(points_yx).astype(np.intp).clip(0, last_yx)
        return self.z, y, x
