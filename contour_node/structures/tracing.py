"""From the pixels of one slice to closed outlines, in (row, column) coordinates.

Outlines run half-way between pixel centres, so filling them gives back exactly the same pixels.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
from contourpy import FillType, LineType, SerialContourGenerator, ZInterp

from contour_node.core.geometry import Floats
from contour_node.core.mask import Bools

Holes = Literal["keyhole", "nested", "xor"]

_OPTIONS: dict[str, Any] = {
    "corner_mask": False,
    "line_type": LineType.Separate,
    "fill_type": FillType.OuterOffset,
    "quad_as_tri": False,
    "z_interp": ZInterp.Linear,
}


def trace(pixels_yx: Bools, holes: Holes, max_points: int) -> list[Floats]:
    """A slice whose outlines would be too long is traced as two halves that abut."""
    rows, columns = (np.flatnonzero(pixels_yx.any(axis=axis)) for axis in (1, 0))
    if not rows.size:
        return []
    pixels = pixels_yx[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    outlines = _outlines(pixels, holes, max_points)
    if outlines is None:
        half = len(pixels) // 2
        lower = trace(pixels[half:], holes, max_points)
        outlines = trace(pixels[:half], holes, max_points) + [
            o + np.array([half, 0]) for o in lower
        ]
    return [outline + np.array([rows[0], columns[0]]) for outline in outlines]


def _outlines(pixels_yx: Bools, holes: Holes, max_points: int) -> list[Floats] | None:
    rows, columns = pixels_yx.shape
    y, x = _coordinates(-(-(rows + 2) // 8) * 8, -(-(columns + 2) // 8) * 8)
    padded = np.zeros_like(x)
    padded[1 : rows + 1, 1 : columns + 1] = pixels_yx
    # Directly, since the checks of `contour_generator` take longer than the tracing.
    generator = SerialContourGenerator(x, y, padded, cast("Any", None), **_OPTIONS)
    islands = cast("tuple[list[Floats], list[np.ndarray]]", generator.filled(0.5, 2))
    outlines = []
    for points_xy, offsets in zip(*islands, strict=True):
        rings = [_corners(points_xy[a:b, ::-1]) for a, b in pairwise(offsets.tolist())]
        if holes != "keyhole":
            outlines += rings
        elif sum(map(len, rings)) > max_points:
            return None
        else:
            outlines.append(_join_holes(rings[0], rings[1:]))
    return outlines if all(len(outline) <= max_points for outline in outlines) else None


@lru_cache(maxsize=8)
def _coordinates(rows: int, columns: int) -> Floats:
    return np.asarray(np.indices((rows, columns), dtype=float) - 1)


def _corners(closed_ring: Floats) -> Floats:
    """Drop the repeated last point, and the points along a straight edge."""
    leaving = closed_ring[1:] - closed_ring[:-1]
    arriving = np.concatenate([leaving[-1:], leaving[:-1]])
    turns = arriving[:, 0] * leaving[:, 1] != arriving[:, 1] * leaving[:, 0]
    return np.asarray(closed_ring[:-1][turns])


def _join_holes(outline: Floats, holes: list[Floats]) -> Floats:
    """Cut a channel of no width from each hole's top, leftwards to the first edge in sight.

    The channel runs between two pixel rows. Taking the holes from the top down means that
    whatever it meets first is already part of the outline.
    """
    holes = [np.roll(hole, -np.lexsort(hole.T[::-1])[0], axis=0) for hole in holes]
    for hole in sorted(holes, key=lambda hole: tuple(hole[0])):
        edge, meeting = _first_edge_leftwards(outline, hole[0])
        outline = np.vstack(
            [outline[: edge + 1], meeting, hole, hole[0], meeting, outline[edge + 1 :]]
        )
    if holes:
        outline = outline[(outline != np.roll(outline, 1, axis=0)).any(axis=1)]
    return outline


def _first_edge_leftwards(outline: Floats, start_yx: Floats) -> tuple[int, Floats]:
    y, x = outline.T
    next_y, next_x = np.roll(outline, -1, axis=0).T
    # Only edges that run up the rows have the inside to their right.
    edges = np.flatnonzero((next_y < y) & (next_y <= start_yx[0]) & (start_yx[0] <= y))
    share = (start_yx[0] - y[edges]) / (next_y[edges] - y[edges])
    crossings = x[edges] + share * (next_x[edges] - x[edges])
    nearest = np.where(crossings < start_yx[1], crossings, -np.inf).argmax()
    return int(edges[nearest]), np.array([start_yx[0], crossings[nearest]])
