"""A file's claims about its own size cost neither memory nor time."""

import struct
import tracemalloc

import pytest

from contour_node.dicom import parsing
from contour_node.dicom.series import read_series
from contour_node.errors import HoldError
from tests.support.phantoms import claim_huge_length, edit, enhanced


def peak_bytes_until_held(paths, cause):
    tracemalloc.start()
    try:
        with pytest.raises(HoldError, match=cause):
            read_series(paths)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_length_within_a_sequence(ct_files):
    claim_huge_length(ct_files[0])
    assert peak_bytes_until_held(ct_files, "cannot be read") < 10**7


def test_a_huge_length_of_the_pixels(ct_files):
    content = ct_files[0].read_bytes()
    at = content.rindex(b"\xe0\x7f\x10\x00") + 8
    ct_files[0].write_bytes(content[:at] + struct.pack("<I", 2**31) + content[at + 4 :])
    assert peak_bytes_until_held(ct_files, "pixels of image 1 are missing") < 10**7


def test_a_matrix_that_the_pixels_do_not_fill(ct_files):
    for path in ct_files:
        edit(path, Rows=4000, Columns=4000, PixelSpacing=[0.1, 0.1])
    assert peak_bytes_until_held(ct_files, "too few") < 10**7


def test_too_many_frames_are_refused_before_they_are_parsed(ct_files, tmp_path):
    path = enhanced(ct_files, tmp_path / "enhanced.dcm")
    edit(path, NumberOfFrames=400_000)
    with pytest.raises(HoldError, match="400000 frames; the limit is 5000"):
        read_series([path])


def test_far_more_frames_than_are_claimed(ct_files, tmp_path):
    path = enhanced(ct_files * 100, tmp_path / "enhanced.dcm")
    edit(path, NumberOfFrames=1)
    with pytest.raises(HoldError, match="far more frames"):
        read_series([path])


def test_a_header_without_end(ct_files, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_READS", 20)
    with pytest.raises(HoldError, match="far more attributes"):
        read_series(ct_files)
