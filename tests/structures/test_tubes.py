import numpy as np
import pytest

from contour_node.core.mask import Mask
from contour_node.structures.cleaning import drop_small
from contour_node.structures.tubes import abut, continuous
from tests.support.phantoms import POSITIONS, SAGITTAL, ball, grid, points

GRIDS = [
    grid((60, 40, 40), (3, 1.5, 1.5), POSITIONS["HFS"]),
    grid((60, 40, 40), (3, 1.5, 1.5), POSITIONS["FFS"]),
    grid((40, 60, 40), (1.5, 3, 1.5), SAGITTAL),
]
pytestmark = pytest.mark.parametrize("geometry", GRIDS, ids=["HFS", "FFS", "sagittal"])


def tube(geometry, bottom, top, radius=5, x_mm=0):
    """It leans backwards, as a cord does."""
    x, y, z = np.moveaxis(points(geometry), -1, 0)
    inside = np.hypot(x - x_mm, y - 0.2 * z) < radius
    return Mask.of(geometry, inside & (z > bottom) & (z < top))


def heights(mask):
    return points(mask.geometry)[mask.to_array()][:, 2]


def test_gaps_are_bridged_and_specks_dropped(geometry):
    parts = (
        tube(geometry, -80, -60) | tube(geometry, -45, -39) | tube(geometry, -30, 60)
    )
    speck = ball(geometry, (20, 0, 0), 3)
    found = continuous(parts | speck)
    whole = tube(geometry, -80, 60)
    assert not parts - found
    assert (whole - found).volume_cc < 0.02 * whole.volume_cc
    assert (found - whole).volume_cc < 0.02 * whole.volume_cc
    assert not found & speck


@pytest.mark.parametrize(("top", "x_mm"), [(-45, 0), (-10, 22)], ids=["far", "aside"])
def test_a_large_part_that_is_not_in_line_is_neither_joined_nor_lost(
    geometry, top, x_mm
):
    parts = tube(geometry, 0, 80) | tube(geometry, -80, top, x_mm=x_mm)
    assert continuous(parts).same_as(parts)


@pytest.mark.parametrize("cord_top", [12, 0, -9], ids=["overlap", "touch", "gap"])
def test_two_organs_meet_in_one_flat_border(geometry, cord_top):
    brainstem, cord = tube(geometry, 0, 50, radius=9), tube(geometry, -80, cord_top)
    upper, lower = abut(brainstem, cord), abut(cord, brainstem)
    assert heights(upper).min() - heights(lower).max() == pytest.approx(3)
    assert abs(heights(upper).min()) < 6
    assert not (brainstem | cord) - (upper | lower)


def test_organs_that_lie_far_apart_are_not_joined(geometry):
    brainstem, cord = tube(geometry, 30, 80, radius=9), tube(geometry, -80, -20)
    assert abut(cord, brainstem).same_as(cord)
    assert abut(cord, Mask.empty(geometry)).same_as(cord)


def test_small_components_are_dropped(geometry):
    large, small = ball(geometry, (0, 0, -40), 10), ball(geometry, (0, 0, 40), 5)
    assert drop_small(large | small, 2).same_as(large)
    assert drop_small(large | small, 0.2).same_as(large | small)
