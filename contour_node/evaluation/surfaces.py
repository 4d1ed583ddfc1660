"""The surfaces of masks, and the distances between them.

A surface is a set of patches, one at each voxel corner that it passes, weighted by their
marching-cubes area (the method of Nikolov et al.).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from contour_node.core.geometry import Floats
from contour_node.core.mask import Mask

_MAX_TRIANGLES = 5


@dataclass(frozen=True)
class Distances:
    """From each patch of one surface to the nearest of another."""

    mm: Floats
    areas_mm2: Floats
    z_range_mm: tuple[float, float]  # of the first surface

    def percentile_mm(self, percent: float) -> float:
        return float(
            np.percentile(
                self.mm, percent, method="inverted_cdf", weights=self.areas_mm2
            )
        )

    def area_within(self, tolerance_mm: float) -> float:
        return float(self.areas_mm2[self.mm <= tolerance_mm + 1e-6].sum())


def surface_distances(first: Mask, second: Mask) -> tuple[Distances, Distances]:
    """From the first to the second, and back. Neither may be empty."""
    surfaces = _patches(first), _patches(second)
    there, back = (
        Distances(
            _nearest_mm(points, to), areas, (points[:, 2].min(), points[:, 2].max())
        )
        for (points, areas), (to, _) in (surfaces, surfaces[::-1])
    )
    return there, back


def added_path_mm(auto: Mask, reference: Mask, tolerance_mm: float) -> float:
    """What a planner would have to draw, slice by slice, to get from one to the other."""
    if not reference:
        return 0.0
    points, lengths = _path(reference)
    if auto:
        lengths = lengths[
            _nearest_mm(points, _path(auto)[0], tolerance_mm + 1e-6)
            > tolerance_mm + 1e-6
        ]
    return float(lengths.sum())


def _nearest_mm(points: Floats, to: Floats, limit_mm: float = np.inf) -> Floats:
    tree = KDTree(to, leafsize=32, balanced_tree=False, compact_nodes=False)
    return np.asarray(tree.query(points, distance_upper_bound=limit_mm, workers=-1)[0])


def _squares(mask: Mask) -> np.ndarray:
    """For each pixel corner, which of the four pixels around it are inside, as bits."""
    padded = np.pad(mask.voxels_zyx, 1).view(np.uint8)
    pairs = padded[:, :, :-1] + 2 * padded[:, :, 1:]
    return np.asarray(pairs[:, :-1] + 4 * pairs[:, 1:])


def _path(mask: Mask) -> tuple[Floats, Floats]:
    """The pieces of its outlines and their lengths. Slices are set too far apart to be near."""
    squares, (y_mm, x_mm) = _squares(mask), mask.geometry.pixel_spacing_mm
    at = np.flatnonzero(squares - np.uint8(1) < 14)
    lengths = np.full(16, np.hypot(y_mm, x_mm) / 2)
    lengths[[3, 12]], lengths[[5, 10]], lengths[[6, 9]] = (
        x_mm,
        y_mm,
        np.hypot(y_mm, x_mm),
    )
    index = np.column_stack(np.unravel_index(at, squares.shape)) + np.array(
        [s.start for s in mask.box]
    )
    return index * np.array([1e6, y_mm, x_mm]), lengths[squares.ravel()[at]]


def _patches(mask: Mask) -> tuple[Floats, Floats]:
    squares = _squares(mask)
    cubes = squares[:-1] + 16 * squares[1:]
    at = np.flatnonzero(cubes + np.uint8(1) > 1)  # neither empty nor full
    index = np.column_stack(np.unravel_index(at, cubes.shape)) + [
        s.start - 0.5 for s in mask.box
    ]
    grid = mask.geometry
    slice_mm = np.interp(index[:, 0], np.arange(grid.shape[0]), grid.slab_mm).round(3)
    depths_mm, depth_of = np.unique(slice_mm, return_inverse=True)
    spacings = np.array([(depth, *grid.pixel_spacing_mm) for depth in depths_mm])
    stretch = spacings.prod(axis=1, keepdims=True) / spacings
    areas = np.linalg.norm(_area_vectors() * stretch[:, None, None], axis=-1).sum(
        axis=-1
    )
    return grid.to_patient(index), areas[depth_of, cubes.ravel()[at]]


@cache
def _area_vectors() -> Floats:
    """(256, triangles, 3) for unit voxels, by which of a cube's corners are inside."""
    vectors = np.zeros((256, _MAX_TRIANGLES, 3))
    for code in range(1, 255):
        cube = (code >> np.arange(8) & 1).reshape(2, 2, 2)
        points, faces, *_ = marching_cubes(
            cube if cube.sum() <= 4 else 1 - cube, 0.5, method="lorensen"
        )
        a, b, c = np.moveaxis(points[faces], 1, 0)
        vectors[code, : len(faces)] = np.cross(b - a, c - a) / 2
    return vectors
