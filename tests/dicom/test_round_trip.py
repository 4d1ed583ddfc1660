from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from scipy.spatial.transform import Rotation

from contour_node.core.mask import Mask
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.structures.tracing import trace
from tests.support.phantoms import POSITIONS, as_series, grid, phantom, structure_set
from tests.support.tools import dciodvfy_errors, plastimatch_masks

ANGLES = st.tuples(*[st.floats(-180, 180)] * 3)
COSINES = st.sampled_from(list(POSITIONS.values())) | ANGLES.map(
    lambda angles: (
        Rotation.from_euler("xyz", angles, degrees=True).as_matrix()[:2].ravel()
    )
)
GRIDS = st.builds(
    lambda steps, sides, pixel_mm, cosines, shear, start_mm: grid(
        (0, *sides), (0, *pixel_mm), cosines, start_mm + np.cumsum([0, *steps]), shear
    ),
    st.lists(st.floats(2, 2.9), min_size=1, max_size=3),
    st.tuples(*[st.integers(2, 16)] * 2),
    st.tuples(*[st.floats(0.2, 6)] * 2),
    COSINES,
    st.sampled_from([0, 0.4]),
    st.floats(-2000, 2000),
)


def noise(shape, seed, density):
    voxels = np.random.default_rng(seed).random(shape) < density
    voxels.flat[0] = True
    return voxels


def cover(outlines_yx, shape):
    """How many outlines enclose each pixel centre, by shapely and not by our own reader."""
    y, x = np.indices(shape)
    return sum(
        (shapely.contains_xy(shapely.Polygon(o), y, x) for o in outlines_yx),
        np.zeros(shape),
    )


@given(
    GRIDS,
    st.integers(0, 999),
    st.floats(0.05, 1),
    st.sampled_from(["keyhole", "nested", "xor"]),
)
def test_any_mask_on_any_geometry_survives(geometry, seed, density, holes):
    voxels = noise(geometry.shape, seed, density)
    with TemporaryDirectory() as folder:
        series = as_series(phantom(geometry), Path(folder))
        result = structure_set(series, Noise=Mask.of(series.geometry, voxels))
        content = result.encode(Dialect(holes)).content
    (roi,) = read_rois(dcmread(BytesIO(content)))
    indices = [geometry.to_index(outline) for outline in roi.outlines_lps]
    assert all(
        np.abs(index[:, 0] - np.rint(index[0, 0])).max() * 3 < 0.01 for index in indices
    )
    for z, pixels in enumerate(voxels):
        covered = cover(
            [i[:, 1:] for i in indices if round(i[0, 0]) == z], pixels.shape
        )
        assert np.array_equal(covered if holes == "keyhole" else covered % 2, pixels)


@given(st.integers(0, 9999), st.floats(0.3, 0.95))
def test_keyholes_cross_nothing_take_no_area_and_leave_no_slivers(seed, density):
    pixels = noise((18, 18), seed, density)
    keyholes, rings = trace(pixels, "keyhole", 9999), trace(pixels, "nested", 9999)
    region = shapely.Polygon()
    for ring in rings:
        region ^= shapely.Polygon(ring)
    assert sum(shapely.Polygon(each).area for each in keyholes) == pytest.approx(
        region.area
    )
    for outline in keyholes:
        assert len(np.unique(outline, axis=0)) >= 3
        assert shapely.Polygon(outline).area >= 0.5
        edges = shapely.linestrings(
            np.stack([outline, np.roll(outline, 1, axis=0)], axis=1)
        )
        assert shapely.length(edges).min() > 0
        assert not shapely.crosses(edges[:, None], edges).any()
        assert shapely.covers(region, edges).all()


@pytest.mark.parametrize("holes", ["keyhole", "nested"])
def test_long_outlines_are_split_without_loss(holes):
    pixels = noise((40, 40), 1, 0.8)
    outlines = trace(pixels, holes, 60)
    assert max(map(len, outlines)) <= 60
    assert np.array_equal(cover(outlines, pixels.shape) % 2, pixels)


def test_a_square_keeps_its_area_and_centre_at_the_border():
    (outline,) = trace(np.ones((10, 10), dtype=bool), "keyhole", 99)
    square = shapely.Polygon(outline)
    assert (square.area, square.centroid.coords[0]) == (99.5, (4.5, 4.5))


@pytest.mark.parametrize("position", ["HFS", "FFP"])
def test_plastimatch_reads_holes_islands_and_single_voxels(position, tmp_path):
    series = as_series(
        phantom(grid((4, 30, 40), (3, 2, 1), POSITIONS[position])), tmp_path / "ct"
    )
    voxels = noise(series.geometry.shape, 2, 0.75)
    result = structure_set(series, Noise=Mask.of(series.geometry, voxels))
    (path := tmp_path / "rs.dcm").write_bytes(result.encode(Dialect()).content)
    theirs = plastimatch_masks(path, tmp_path / "ct", tmp_path / "masks")["Noise"]
    index = series.geometry.to_index(
        theirs.geometry.to_patient(np.argwhere(theirs.values_zyx))
    )
    assert sorted(np.rint(index).tolist()) == np.argwhere(voxels).tolist()
    assert dciodvfy_errors(path) == []
