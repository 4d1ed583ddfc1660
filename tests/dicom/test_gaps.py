"""Stacks with missing slices are held, and sound stacks that look a little like them are not."""

import numpy as np
import pytest

from contour_node.dicom.export import write_series
from contour_node.dicom.series import read_series
from contour_node.errors import HoldError
from tests.support.phantoms import edit, phantom

IN_ORDER = range(1, 13)
INTERLEAVED = [1, 7, 2, 8, 3, 9, 4, 10, 5, 11, 6, 12]


@pytest.fixture(params=["CT", "MR"])
def files(request, tmp_path):
    """Twelve slices, 4 mm apart."""
    return write_series(phantom(modality=request.param), tmp_path)


def relabel(paths, numbers=IN_ORDER, **attributes):
    for path, number in zip(paths, numbers, strict=True):
        edit(path, InstanceNumber=number, **attributes)


@pytest.mark.parametrize("thickness", [4, 6, None, "nan", "inf"])
@pytest.mark.parametrize(
    ("kept", "where"),
    [
        (np.r_[:5, 6:12], "z = -6.0 mm and z = 2.0 mm"),
        (np.r_[:1, 2:12], "z = -22.0 mm and z = -14.0 mm"),
        (np.r_[:12:2], "and in 4 other places"),
        ([0, 1, 4, 7, 10], "and in 2 other places"),
        ([0, 11], "44.0 mm gap"),
    ],
    ids=["one", "the second", "every other", "most", "all but the ends"],
)
def test_missing_slices_are_located(files, thickness, kept, where):
    relabel(files, SliceThickness=thickness, SpacingBetweenSlices=4)
    with pytest.raises(HoldError, match=where):
        read_series([files[index] for index in kept])


@pytest.mark.parametrize("thickness", [4, None, "nan"])
def test_a_gap_shows_without_numbers(files, thickness):
    relabel(files, [None] * 12, SliceThickness=thickness)
    with pytest.raises(HoldError, match=r"16\.0 mm gap"):
        read_series(files[:4] + files[7:])


def test_every_other_slice_is_missed_from_the_thickness_alone(files):
    with pytest.raises(HoldError, match="missing"):
        read_series(files[::2])


@pytest.mark.parametrize("thickness", [2, 4, None])
@pytest.mark.parametrize(
    "numbers",
    [
        IN_ORDER,
        range(12),
        range(12, 0, -1),
        range(-5, 7),
        INTERLEAVED,
        [*range(5), *range(6, 13)],
    ],
    ids=[
        "from 1",
        "from 0",
        "downwards",
        "negative",
        "interleaved",
        "one number unused",
    ],
)
def test_sound_numbering_passes_with_or_without_a_slice_gap(files, numbers, thickness):
    relabel(files, numbers, SliceThickness=thickness)
    assert read_series(files).geometry.shape[0] == 12


def test_one_echo_of_two_passes_where_its_spacing_is_stated(tmp_path):
    files = write_series(phantom(modality="MR"), tmp_path)
    relabel(files, range(1, 25, 2), SliceThickness=2, SpacingBetweenSlices=4)
    assert read_series(files).geometry.shape[0] == 12


def test_an_operator_can_vouch_for_skipped_numbers_that_nothing_explains(files):
    relabel(files, range(10, 130, 10), SliceThickness=None)
    with pytest.raises(HoldError, match="missing"):
        read_series(files)
    assert read_series(files, trust_count=True).geometry.shape[0] == 12
