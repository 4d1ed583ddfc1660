"""The surfaces of masks, and the distances between them.

A surface is a set of patches, one at each voxel corner that it passes, weighted by
their marching-cubes area (the method of Nikolov et al.). In the same way, the outlines
within a slice are a set of segments, one at each pixel corner that they pass.

What passes a corner follows from its code: a bit for each of the four pixels, or eight
voxels, around it, which is set if that one is inside the mask.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask

_ROUNDING_MM = 1e-6  # so that a distance of exactly the tolerance is within it
_SLICES_APART_MM = 1e6

# The bits of a square's code are, from the lowest: top left, top right, bottom left
# and bottom right.
_FULL_SQUARE = 0b1111
_TOP_OR_BOTTOM_PAIR = [0b0011, 0b1100]
_LEFT_OR_RIGHT_PAIR = [0b0101, 0b1010]
_DIAGONAL_PAIR = [0b0110, 0b1001]

_FULL_CUBE = 0b1111_1111
_VOXELS_IN_CUBE = 8
_MAX_TRIANGLES = 5  # in one patch


@dataclass(frozen=True)
class Distances:
    """The distance from each patch of one surface to the nearest patch of another."""

    mm: Floats
    areas_mm2: Floats
    # The inferior and superior ends of the first surface, on the patient's z axis.
    bottom_mm: float
    top_mm: float

    @property
    def largest_mm(self) -> float:
        return float(self.mm.max())

    @property
    def area_mm2(self) -> float:
        return float(self.areas_mm2.sum())

    def percentile_mm(self, percent: float) -> float:
        """Find the distance that this percentage of the area lies within."""
        distance_mm = np.percentile(
            self.mm,
            percent,
            method="inverted_cdf",
            weights=self.areas_mm2,
        )
        return float(distance_mm)

    def area_within_mm2(self, tolerance_mm: float) -> float:
        is_close = self.mm <= tolerance_mm + _ROUNDING_MM
        return float(self.areas_mm2[is_close].sum())


class _Patches(NamedTuple):
    points_lps: Floats
    areas_mm2: Floats


class _Segments(NamedTuple):
    points_mm_zyx: Floats
    lengths_mm: Floats


def surface_distances(first: Mask, second: Mask) -> tuple[Distances, Distances]:
    """Measure from the first mask to the second, and back. Neither may be empty."""
    first_surface = _patches(first)
    second_surface = _patches(second)
    there = _distances(first_surface, to=second_surface)
    back = _distances(second_surface, to=first_surface)
    return there, back


def added_path_mm(auto: Mask, reference: Mask, tolerance_mm: float) -> float:
    """Measure what a planner must draw, slice by slice, to correct `auto`."""
    if not reference:
        return 0.0
    wanted = _segments(reference)
    if not auto:
        return float(wanted.lengths_mm.sum())

    drawn = _segments(auto)
    limit_mm = tolerance_mm + _ROUNDING_MM
    distances_mm = _nearest_mm(wanted.points_mm_zyx, drawn.points_mm_zyx, limit_mm)
    must_be_drawn = distances_mm > limit_mm
    return float(wanted.lengths_mm[must_be_drawn].sum())


def _distances(surface: _Patches, to: _Patches) -> Distances:
    z_mm = surface.points_lps[:, 2]
    return Distances(
        mm=_nearest_mm(surface.points_lps, to.points_lps),
        areas_mm2=surface.areas_mm2,
        bottom_mm=float(z_mm.min()),
        top_mm=float(z_mm.max()),
    )


def _nearest_mm(points: Floats, targets: Floats, limit_mm: float = np.inf) -> Floats:
    """Find each point's distance to the nearest target, or infinity beyond a limit."""
    tree = KDTree(
        targets,
        leafsize=32,
        balanced_tree=False,
        compact_nodes=False,
    )
    distances_mm, _ = tree.query(points, distance_upper_bound=limit_mm, workers=-1)
    return np.asarray(distances_mm)


def _square_codes(mask: Mask) -> np.ndarray:
    """Give the code of each pixel corner in the mask's box.

    An empty slice is added before the first and after the last.
    """
    padded = np.pad(mask.voxels_zyx, 1).view(np.uint8)
    left = padded[:, :, :-1]
    right = padded[:, :, 1:]
    pairs = left + 2 * right
    top = pairs[:, :-1]
    bottom = pairs[:, 1:]
    return np.asarray(top + 4 * bottom)


def _cube_codes(mask: Mask) -> np.ndarray:
    """Give the code of each voxel corner in the mask's box."""
    squares = _square_codes(mask)
    below = squares[:-1]
    above = squares[1:]
    return np.asarray(below + 16 * above)


def _boundary_corners(codes: np.ndarray, full: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the corners that are neither empty nor full: their indices and codes."""
    # Less 1, an empty code wraps round to 255, so one comparison excludes both.
    is_boundary = codes - np.uint8(1) < full - 1
    flat_indices = np.flatnonzero(is_boundary)
    z_y_and_x = np.unravel_index(flat_indices, codes.shape)
    indices_zyx = np.column_stack(z_y_and_x)
    boundary_codes = codes.ravel()[flat_indices]
    return indices_zyx, boundary_codes


def _segments(mask: Mask) -> _Segments:
    """Break a mask's outlines into segments.

    The slices are set so far apart that no segment is near one in another slice.
    """
    corners_zyx, codes = _boundary_corners(_square_codes(mask), _FULL_SQUARE)
    corners_zyx += mask.box.starts
    y_mm, x_mm = mask.geometry.pixel_spacing_mm
    spacing_mm_zyx = np.array([_SLICES_APART_MM, y_mm, x_mm])

    # With one pixel inside, or three, the outline cuts across a corner of the square.
    diagonal_mm = np.hypot(y_mm, x_mm)
    length_mm_by_code = np.full(_FULL_SQUARE + 1, diagonal_mm / 2)
    length_mm_by_code[_TOP_OR_BOTTOM_PAIR] = x_mm
    length_mm_by_code[_LEFT_OR_RIGHT_PAIR] = y_mm
    length_mm_by_code[_DIAGONAL_PAIR] = diagonal_mm
    return _Segments(
        points_mm_zyx=corners_zyx * spacing_mm_zyx,
        lengths_mm=length_mm_by_code[codes],
    )


def _patches(mask: Mask) -> _Patches:
    """Break a mask's surface into patches."""
    grid = mask.geometry
    corners_zyx, codes = _boundary_corners(_cube_codes(mask), _FULL_CUBE)
    first_corner_zyx = mask.box.starts - 0.5  # half a voxel before the first centre
    corners_zyx = corners_zyx + first_corner_zyx
    return _Patches(
        points_lps=grid.to_patient(corners_zyx),
        areas_mm2=_patch_areas_mm2(codes, corners_zyx[:, 0], grid),
    )


def _patch_areas_mm2(codes: np.ndarray, z: Floats, grid: Geometry) -> Floats:
    """Look up each patch's area, by its code and the slice depth at its index z."""
    slice_indices = np.arange(grid.shape[0])
    patch_depths_mm = np.interp(z, slice_indices, grid.slab_mm).round(3)
    depths_mm, depth_numbers = np.unique(patch_depths_mm, return_inverse=True)

    tables = []
    for depth_mm in depths_mm:
        spacing_mm_zyx = np.array([depth_mm, *grid.pixel_spacing_mm])
        tables.append(_area_mm2_by_code(spacing_mm_zyx))
    area_mm2_by_depth_and_code = np.array(tables)
    return np.asarray(area_mm2_by_depth_and_code[depth_numbers, codes])


def _area_mm2_by_code(spacing_mm_zyx: Floats) -> Floats:
    # An area vector's component along one axis grows with the other two spacings.
    face_areas_mm2 = spacing_mm_zyx.prod() / spacing_mm_zyx
    vectors_mm2 = _unit_area_vectors() * face_areas_mm2
    triangle_areas_mm2 = np.linalg.norm(vectors_mm2, axis=-1)
    return np.asarray(triangle_areas_mm2.sum(axis=-1))


@cache
def _unit_area_vectors() -> Floats:
    """List the triangles of each code's patch, for voxels whose sides are 1.

    A triangle is given by its normal, with its area as the length. The shape is
    (codes, triangles, 3).
    """
    vectors = np.zeros((_FULL_CUBE + 1, _MAX_TRIANGLES, 3))
    bit_numbers = np.arange(_VOXELS_IN_CUBE)
    for code in range(1, _FULL_CUBE):
        bits = (code >> bit_numbers) & 1
        cube = bits.reshape(2, 2, 2)
        if cube.sum() > _VOXELS_IN_CUBE / 2:
            cube = 1 - cube  # so that a cube and its inverse have the same patch

        vertices, faces, *_ = marching_cubes(cube, level=0.5, method="lorensen")
        triangles = vertices[faces]
        first_sides = triangles[:, 1] - triangles[:, 0]
        second_sides = triangles[:, 2] - triangles[:, 0]
        area_vectors = np.cross(first_sides, second_sides) / 2
        vectors[code, : len(faces)] = area_vectors
    return vectors
