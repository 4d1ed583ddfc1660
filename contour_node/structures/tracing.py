"""From the pixels of one slice to closed outlines, in (row, column) coordinates.

Outlines run half-way between pixel centres, so filling them gives back exactly the same pixels.
"""

from typing import Literal, cast

import numpy as np
from contourpy import FillType, contour_generator

from contour_node.imaging.geometry import Floats
from contour_node.structures.mask import Bools

Holes = Literal["keyhole", "nested", "xor"]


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
    padded = np.zeros(np.add(pixels_yx.shape, 2))
    padded[1:-1, 1:-1] = pixels_yx
    generator = contour_generator(z=padded, fill_type=FillType.OuterOffset)
    islands = cast("tuple[list[Floats], list[np.ndarray]]", generator.filled(0.5, 2))
    outlines = []
    for points_xy, offsets in zip(*islands, strict=True):
        rings = [_corners(ring) for ring in np.split(points_xy[:, ::-1] - 1, offsets[1:-1])]
        if holes != "keyhole":
            outlines += rings
        elif sum(map(len, rings)) > max_points:
            return None
        else:
            outlines.append(_join_holes(rings[0], rings[1:]))
    return outlines if all(len(outline) <= max_points for outline in outlines) else None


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
