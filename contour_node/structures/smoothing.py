"""Taking the steps of the pixels out of outlines. All distances are in pixels.

No outline moves by more than a third of a pixel. The nearest centre of a pixel is 0.35
away, so a smooth outline still encloses exactly the same pixels.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from contour_node.core.geometry import Floats

# The three steps share the third of a pixel between them.
_MAX_SMOOTHING = 0.2
_MAX_SIMPLIFYING = 0.085
_MAX_OFFSET = 0.045
# Taubin's smoothing follows each step inwards with one outwards, so it does not shrink.
_TAUBIN_FACTORS = (0.5, -0.52) * 6
# Marching squares cut so much more off the outer corners of a ring than off its inner.
_CORNERS_AREA = 0.5


def smoothed(closed_rings_yx: list[Floats]) -> list[Floats]:
    """Smooth rings with fewer points, each with nearly the area of its pixels.

    The rings that are given end on their first point, and those returned do not.
    """
    if not closed_rings_yx:
        return []
    rings = _Rings.of([ring[:-1] for ring in closed_rings_yx])
    areas = rings.areas()
    pixel_areas = areas + _CORNERS_AREA * np.sign(areas)
    rings = _with_areas(_simplified(_relaxed(rings)), pixel_areas)
    return np.split(rings.points_yx, rings.firsts[1:])


@dataclass(frozen=True)
class _Rings:
    """The points of many rings in one array, so that each step is one operation."""

    points_yx: Floats
    lengths: np.ndarray

    @classmethod
    def of(cls, rings_yx: list[Floats]) -> "_Rings":
        lengths = np.array([len(ring) for ring in rings_yx])
        return cls(np.concatenate(rings_yx), lengths)

    @property
    def firsts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def ring_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def neighbours(self, points_yx: Floats) -> tuple[Floats, Floats]:
        """For each point, the one before it and the one after it on its ring."""
        firsts = self.firsts
        lasts = firsts + self.lengths - 1
        before = np.roll(points_yx, 1, axis=0)
        before[firsts] = points_yx[lasts]
        after = np.roll(points_yx, -1, axis=0)
        after[lasts] = points_yx[firsts]
        return before, after

    def area_gradients(self) -> Floats:
        """How the signed area of its ring grows as each point moves."""
        before, after = self.neighbours(self.points_yx)
        y, x = (after - before).T
        return np.column_stack([x / 2, -y / 2])

    def areas(self) -> Floats:
        """Their signs tell the rings of holes from outer rings."""
        terms = np.einsum("ij,ij->i", self.points_yx, self.area_gradients())
        return np.asarray(np.add.reduceat(terms, self.firsts) / 2)


def _relaxed(rings: _Rings) -> _Rings:
    points_yx = rings.points_yx
    for factor in _TAUBIN_FACTORS:
        before, after = rings.neighbours(points_yx)
        points_yx = (1 - factor) * points_yx + factor / 2 * (before + after)
    moves_yx = points_yx - rings.points_yx
    distances = np.hypot(*moves_yx.T)
    allowed = _MAX_SMOOTHING / np.maximum(distances, _MAX_SMOOTHING)
    return _Rings(rings.points_yx + moves_yx * allowed[:, None], rings.lengths)


def _simplified(rings: _Rings) -> _Rings:
    """Keep only the points that matter, by the method of Douglas and Peucker."""
    shapes = shapely.linearrings(rings.points_yx, indices=rings.ring_numbers)
    shapes = shapely.simplify(shapes, _MAX_SIMPLIFYING, preserve_topology=False)
    closed_lengths = shapely.get_num_coordinates(shapes)
    repeated = np.cumsum(closed_lengths) - 1
    points_yx = np.delete(shapely.get_coordinates(shapes), repeated, axis=0)
    return _Rings(points_yx, closed_lengths - 1)


def _with_areas(rings: _Rings, areas: Floats) -> _Rings:
    """Move each ring outwards or inwards as a whole, since its chords have cut corners."""
    gradients = rings.area_gradients()
    rates = np.hypot(*gradients.T)
    offsets = (areas - rings.areas()) / np.add.reduceat(rates, rings.firsts)
    offsets = offsets.clip(-_MAX_OFFSET, _MAX_OFFSET)
    moves_yx = gradients * (offsets[rings.ring_numbers] / rates)[:, None]
    return _Rings(rings.points_yx + moves_yx, rings.lengths)
