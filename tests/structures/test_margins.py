import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from contour_node.core.mask import Mask
from contour_node.structures.margins import Margin, expand, shrink
from tests.support.phantoms import POSITIONS, SAGITTAL, ball, grid, points

OBLIQUE = Rotation.from_euler("xyz", (20, 10, 30), degrees=True).as_matrix()[:2].ravel()


def block(geometry, half_sides_mm):
    return Mask.of(geometry, (np.abs(points(geometry)) < half_sides_mm).all(axis=-1))


def surfaces(mask):
    """Where the mask ends: (left, posterior, superior) and (right, anterior, inferior)."""
    corners = mask.geometry.crop(mask.box).corners_lps(0.5)
    return np.concatenate([corners.max(axis=0), -corners.min(axis=0)])


@given(
    st.lists(st.floats(0, 9), min_size=6, max_size=6),
    st.sampled_from([*POSITIONS.values(), SAGITTAL]),
    st.sampled_from([(expand, 1), (shrink, -1)]),
)
def test_each_direction_is_right_to_half_a_voxel(sizes_mm, cosines, move):
    geometry = grid((20, 64, 44), (3, 0.9, 1.3), cosines)
    start, (function, sign) = block(geometry, 14), move
    moved_mm = sign * (surfaces(function(start, Margin(*sizes_mm))) - surfaces(start))
    voxel_mm = np.tile(geometry.spacing_mm @ np.abs(geometry.directions_zyx), 2)
    assert np.all(np.abs(moved_mm - sizes_mm) <= voxel_mm / 2 + 1e-2)


@pytest.mark.parametrize(
    "geometry",
    [
        grid((24, 70, 70), (3, 1, 1)),
        grid((36, 70, 50), (2, 1, 1.5), OBLIQUE),
        grid((30, 100, 70), (2.5, 1, 1), (1, 0, 0, 0, 0.96, -0.28), shear=-0.3),
        grid((0, 70, 70), (0, 1, 1), offsets=np.r_[-35:0:1.5, 1:36:3]),
    ],
    ids=["anisotropic", "oblique", "tilted", "variable"],
)
@pytest.mark.parametrize(("function", "radius_mm"), [(expand, 27), (shrink, 13)])
def test_a_ball_stays_a_ball(geometry, function, radius_mm):
    moved = function(ball(geometry, (0, 0, 0), 20), Margin(*[7] * 6))
    distance_mm = np.linalg.norm(points(geometry), axis=-1)
    wrong = moved.to_array() != (distance_mm < radius_mm)
    assert np.abs(distance_mm[wrong] - radius_mm).max() <= geometry.slab_mm.max() / 2
    assert (moved.volume_cc * 750 / np.pi) ** (1 / 3) == pytest.approx(
        radius_mm, abs=0.5
    )


@given(st.tuples(*[st.integers(-90, 90)] * 3))
def test_directions_are_the_patients_on_an_oblique_grid(degrees):
    cosines = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()[:2].ravel()
    start = ball(grid((44, 44, 44), (1, 1, 1), cosines), (0, 0, 0), 8)
    moved = expand(start, Margin(0, 0, 10, 0, 0, 0))
    assert moved.centroid_lps == pytest.approx((0, 0, 5), abs=0.5)


def test_the_end_of_the_scan_is_not_a_surface():
    column = block(grid(), (30, 30, 999))
    assert shrink(column, Margin(*[6] * 6)).same_as(
        block(column.geometry, (24, 24, 999))
    )
