"""Joining holes to the outline around them, for systems that cannot nest contours."""

import numpy as np

from contour_node.core.geometry import Floats


def join_holes(outline_yx: Floats, holes_yx: list[Floats]) -> Floats:
    """Cut a channel of no width from each hole's top, leftwards to the first edge in sight.

    The channel runs between two rows of pixels. The holes are taken from the top down,
    so whatever a channel meets first is already part of the outline.
    """
    if not holes_yx:
        return outline_yx
    holes_yx = [_from_its_top(hole) for hole in holes_yx]
    for hole in sorted(holes_yx, key=lambda hole: tuple(hole[0])):
        top = hole[0]
        edge, meeting = _first_edge_leftwards(outline_yx, top)
        before = outline_yx[: edge + 1]
        after = outline_yx[edge + 1 :]
        outline_yx = np.vstack([before, meeting, hole, top, meeting, after])
    previous_yx = np.roll(outline_yx, 1, axis=0)
    has_moved = (outline_yx != previous_yx).any(axis=1)
    return np.asarray(outline_yx[has_moved])


def _from_its_top(ring_yx: Floats) -> Floats:
    """The same ring, starting at the leftmost of its highest points."""
    y, x = ring_yx.T
    top = np.lexsort((x, y))[0]
    return np.roll(ring_yx, -top, axis=0)


def _first_edge_leftwards(outline_yx: Floats, start_yx: Floats) -> tuple[int, Floats]:
    """The index of that edge's first point, and the place at which it is met."""
    start_y, start_x = start_yx
    y, x = outline_yx.T
    next_y, next_x = np.roll(outline_yx, -1, axis=0).T
    # Only edges that run up the rows have the inside to their right.
    runs_up = next_y < y
    spans_row = (next_y <= start_y) & (start_y <= y)
    edges = np.flatnonzero(runs_up & spans_row)

    shares = (start_y - y[edges]) / (next_y - y)[edges]
    crossings_x = x[edges] + shares * (next_x - x)[edges]
    nearest = np.where(crossings_x < start_x, crossings_x, -np.inf).argmax()
    return int(edges[nearest]), np.array([start_y, crossings_x[nearest]])
