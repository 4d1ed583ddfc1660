"""From the pixels of each slice to closed outlines, in (row, column) coordinates.

Outlines run between the centres of pixels, so filling them gives back exactly the same
pixels. That holds for smooth outlines too.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
from contourpy import FillType, LineType, SerialContourGenerator, ZInterp

from contour_node.core.geometry import Floats
from contour_node.core.mask import Bools
from contour_node.structures.keyholes import join_holes
from contour_node.structures.smoothing import smoothed

Holes = Literal["keyhole", "nested", "xor"]
# The outer ring of a connected part of a slice, and then the rings of its holes.
Island = list[Floats]

_CONTOURPY_OPTIONS: dict[str, Any] = {
    "corner_mask": False,
    "line_type": LineType.Separate,
    "fill_type": FillType.OuterOffset,
    "quad_as_tri": False,
    "z_interp": ZInterp.Linear,
}
_SIZE_STEP = 8  # sizes are rounded up to this, so that slices share their coordinates


def trace(pixels_yx: Bools, holes: Holes, max_points: int) -> list[Floats]:
    """Outlines along the edges of the pixels.

    A slice whose outlines would be too long is traced as two halves that abut.
    """
    islands = [[_corners(ring) for ring in island] for island in _islands(pixels_yx)]
    outlines = _outlines(islands, holes, max_points)
    if outlines is not None:
        return outlines
    rows = np.flatnonzero(pixels_yx.any(axis=1))
    middle = (rows[0] + rows[-1] + 1) // 2
    upper = trace(pixels_yx[:middle], holes, max_points)
    lower = trace(pixels_yx[middle:], holes, max_points)
    return upper + [outline + np.array([middle, 0]) for outline in lower]


def trace_smoothly(
    voxels_zyx: Bools, holes: Holes, max_points: int
) -> list[list[Floats]]:
    """Smooth outlines for each slice. All are smoothed at once, which is much faster."""
    islands_by_slice = [_islands(pixels_yx) for pixels_yx in voxels_zyx]
    rings = []
    for islands in islands_by_slice:
        for island in islands:
            rings += island
    smooth_rings = iter(smoothed(rings))

    by_slice = []
    for pixels_yx, islands in zip(voxels_zyx, islands_by_slice, strict=True):
        smooth_islands = [[next(smooth_rings) for _ in island] for island in islands]
        outlines = _outlines(smooth_islands, holes, max_points)
        if outlines is None:
            outlines = trace(pixels_yx, holes, max_points)
        by_slice.append(outlines)
    return by_slice


def _islands(pixels_yx: Bools) -> list[Island]:
    """Rings with a point half-way between each pixel and each empty neighbour.

    Each ring ends on its first point.
    """
    rows = np.flatnonzero(pixels_yx.any(axis=1))
    if not rows.size:
        return []
    columns = np.flatnonzero(pixels_yx.any(axis=0))
    top, bottom = rows[[0, -1]]
    left, right = columns[[0, -1]]
    tight = pixels_yx[top : bottom + 1, left : right + 1]
    height, width = tight.shape
    y, x = _coordinates(_with_border(height), _with_border(width))
    padded = np.zeros_like(x)
    padded[1 : height + 1, 1 : width + 1] = tight
    # The checks of contourpy's own `contour_generator` take longer than the tracing.
    no_mask: Any = None
    generator = SerialContourGenerator(x, y, padded, no_mask, **_CONTOURPY_OPTIONS)
    filled = cast("tuple[list[Floats], list[np.ndarray]]", generator.filled(0.5, 2))

    corner_yx = np.array([top, left])
    islands = []
    for points_xy, offsets in zip(*filled, strict=True):
        points_yx = points_xy[:, ::-1] + corner_yx
        ring_limits = pairwise(offsets.tolist())
        islands.append([points_yx[start:stop] for start, stop in ring_limits])
    return islands


def _outlines(
    islands: list[Island], holes: Holes, max_points: int
) -> list[Floats] | None:
    """The outlines to write, or None if one has too many points."""
    outlines = []
    for rings in islands:
        if holes != "keyhole":
            outlines += rings
        elif sum(len(ring) for ring in rings) > max_points:
            return None
        else:
            outlines.append(join_holes(rings[0], rings[1:]))
    if any(len(outline) > max_points for outline in outlines):
        return None
    return outlines


def _with_border(size: int) -> int:
    return (size + 1 + _SIZE_STEP) // _SIZE_STEP * _SIZE_STEP


@lru_cache(maxsize=8)
def _coordinates(rows: int, columns: int) -> Floats:
    """They start at -1, on the border of empty pixels."""
    return np.asarray(np.indices((rows, columns), dtype=float) - 1)


def _corners(closed_ring: Floats) -> Floats:
    """Drop the repeated last point, and the points along a straight edge."""
    leaving = closed_ring[1:] - closed_ring[:-1]
    arriving = np.concatenate([leaving[-1:], leaving[:-1]])
    leaving_y, leaving_x = leaving.T
    arriving_y, arriving_x = arriving.T
    is_turn = arriving_y * leaving_x != arriving_x * leaving_y
    return np.asarray(closed_ring[:-1][is_turn])
