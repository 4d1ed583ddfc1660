import shutil

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.encaps import encapsulate, generate_frames
from pydicom.uid import JPEG2000, JPEG2000Lossless

import contour_node
from contour_node.dicom import stack
from contour_node.dicom.export import write_series
from contour_node.dicom.frames import read_frames
from contour_node.dicom.instance import Instance
from contour_node.dicom.pixels import decode
from contour_node.dicom.series import read_series
from contour_node.errors import HoldError
from tests.support.phantoms import SAGITTAL, edit, enhanced, grid, phantom
from tests.support.tools import TRANSCODERS, run_tool


def assert_is_the_phantom(series, geometry=None):
    expected = phantom(geometry)
    assert np.array_equal(series.volume.values_zyx, expected.values_zyx)
    assert np.allclose(
        series.geometry.positions_lps, expected.geometry.positions_lps, atol=1e-3
    )


def move_slice(path, by_lps):
    position = np.add(dcmread(path).ImagePositionPatient, by_lps)
    edit(path, ImagePositionPatient=[f"{mm:.3f}" for mm in position])


@pytest.mark.parametrize("syntax", TRANSCODERS)
def test_each_syntax_as_dcmtk_writes_it(ct_files, syntax):
    for path in ct_files[:3]:
        run_tool(*TRANSCODERS[syntax], path, path)
    assert_is_the_phantom(read_series(ct_files))


@pytest.mark.parametrize("syntax", [JPEG2000Lossless, JPEG2000])
def test_reversible_jpeg_2000(ct_files, syntax):
    image = dcmread(ct_files[0])
    image.compress(JPEG2000Lossless)
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(ct_files[0])
    assert_is_the_phantom(read_series(ct_files))


@pytest.mark.parametrize("syntax", ["implicit", "RLE", "JPEG lossless SV1", "JPEG-LS"])
def test_pixels_that_are_cut_short_hold_the_series(ct_files, syntax):
    run_tool(*TRANSCODERS[syntax], ct_files[4], ct_files[4])
    image = dcmread(ct_files[4])
    if image.file_meta.TransferSyntaxUID.is_compressed:
        image.PixelData = encapsulate([next(generate_frames(image.PixelData))[:-40]])
    else:
        image.PixelData = image.PixelData[:-40]
    image.save_as(ct_files[4])
    with pytest.raises(HoldError, match="image 5 cannot be decoded"):
        read_series(ct_files)


def test_order_comes_from_positions_not_numbers(ct_files):
    for number, path in zip(
        [5, 1, 9, 3, 7, 2, 12, 4, 8, 6, 11, 10], ct_files, strict=True
    ):
        edit(path, InstanceNumber=number)
    assert_is_the_phantom(read_series(ct_files[::-1]))


def test_shuffled_frames_of_an_enhanced_image(ct_files, tmp_path):
    series = read_series(
        [enhanced(ct_files[5:] + ct_files[4::-1], tmp_path / "enhanced.dcm")]
    )
    assert_is_the_phantom(series)
    assert series.frames[0].index == 11


def test_deliberate_changes_of_spacing_are_kept(tmp_path):
    geometry = grid(offsets=[-18, -15, -12, -9, -6, -3, 0, 6, 12, 18])
    assert_is_the_phantom(
        read_series(write_series(phantom(geometry), tmp_path)), geometry
    )


def test_rounded_positions_pass(ct_files):
    move_slice(ct_files[3], (0.01, -0.01, 0.05))
    assert read_series(ct_files).geometry.shape[0] == 12


def test_rescale_by_slice_padding_and_extended_range(ct_files):
    def stored(*values):
        return np.resize(np.array(values, dtype="<u2"), (48, 64)).tobytes()

    edit(
        ct_files[0],
        PixelRepresentation=0,
        RescaleIntercept=-1024,
        PixelData=stored(40_000),
    )
    edit(ct_files[1], RescaleSlope=2.5, RescaleIntercept=-100, PixelData=stored(10))
    edit(ct_files[2], PixelData=stored(2**16 - 3024))
    image = dcmread(ct_files[3])
    image.PixelData = stored(3000, 50)
    image.add_new("PixelPaddingValue", "SS", 3000)
    image.save_as(ct_files[3])
    values = read_series(ct_files).volume.values_zyx[:4, 0, :2]
    assert values.tolist() == [[38976] * 2, [-75] * 2, [-1024] * 2, [-1024, 50]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"PatientID": "OTHER"}, "mix patients"),
        ({"PatientName": "Other^Person"}, "mix patients"),
        ({"IssuerOfPatientID": "ELSEWHERE"}, "mix patients"),
        ({"PatientID": "OTHER", "ImageType": "LOCALIZER"}, "mix patients"),
        ({"StudyInstanceUID": "1.2"}, "mix studies"),
        ({"FrameOfReferenceUID": "1.2"}, "mix frames of reference"),
        ({"FrameOfReferenceUID": None}, "no FrameOfReferenceUID"),
        ({"RescaleIntercept": None}, "no RescaleIntercept"),
        ({"RescaleType": "Z_EFF"}, "not Hounsfield"),
        ({"ImageOrientationPatient": list(SAGITTAL)}, "differ in orientation"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "impossible"),
        ({"ImagePositionPatient": ["nan", 0, 0]}, "impossible"),
        ({"ImagePositionPatient": [-94.5, -70.5, -22]}, "positions are repeated"),
        ({"ImagePositionPatient": [-80, -70.5, -6]}, "shift sideways"),
        ({"PixelSpacing": [3, 3.1]}, "pixel size"),
        ({"Rows": 5000}, "4096"),
        ({"PixelData": None}, "pixels of image 5 are missing"),
        ({"LossyImageCompression": "01"}, "accept_lossy"),
        ({"ImagesInAcquisition": 14}, "announces 14, and 12 are here"),
    ],
)
def test_one_unsound_slice_holds_the_series(ct_files, change, cause):
    edit(ct_files[4], **change)
    with pytest.raises(HoldError, match=cause):
        read_series(ct_files)


def test_a_copy_is_dropped_and_another_image_under_its_uid_is_not(ct_files, tmp_path):
    copy = shutil.copy(ct_files[2], tmp_path / "copy")
    assert_is_the_phantom(read_series([*ct_files, copy]))
    edit(copy, PixelData=dcmread(ct_files[7]).PixelData)
    with pytest.raises(HoldError, match="different content"):
        read_series([*ct_files, copy])


def test_the_size_limit_applies_before_decoding(ct_files, monkeypatch):
    monkeypatch.setattr(stack, "MAX_SLICES", 11)
    edit(ct_files[0], PixelData=None)
    with pytest.raises(HoldError, match="limit is 11 slices"):
        read_series(ct_files)


def test_real_gantry_tilt_is_found_from_positions(scans):
    geometry = scans.series("awkward/ct-tilt").geometry
    step = np.diff(geometry.positions_lps, axis=0)[0]
    assert np.degrees(np.arccos(step @ geometry.normal / 2.5)) == pytest.approx(
        18.5, abs=0.1
    )
    assert not geometry.is_axial


def test_real_files_decode_alike_in_every_syntax(scans):
    images = list(
        map(Instance.read, (scans / "awkward/single-files/syntax").glob("MR_small*"))
    )
    first, *others = (next(decode(image, read_frames(image))) for image in images)
    assert len(others) == 5
    assert all(np.array_equal(first, other) for other in others)


def restored(folder, scratch):
    """These files lost their frame of reference when they were anonymised."""
    paths = sorted(shutil.copytree(folder, scratch / "copy").iterdir())
    for path in paths:
        edit(path, FrameOfReferenceUID="1.2.3")
    return paths


@pytest.mark.parametrize(
    ("folder", "shape"),
    [
        ("philips_enhanced/anatomical/001", (8, 256, 256)),
        ("siemens_multiframe/anatomical/001", (8, 256, 256)),
        ("hyperfine/anatomical/001", (8, 138, 112)),
        ("generic/anatomical/002_non_isotropic", (4, 28, 64)),
        ("generic/compressed_jpeg/001", (4, 256, 256)),
        ("generic/compressed_jpegls/001", (4, 256, 256)),
        ("generic/compressed_j2k/001", (4, 256, 256)),
        ("generic/compressed_rle/001", (4, 256, 256)),
        ("failing/gantrytilting/001", (4, 512, 512)),
    ],
)
def test_real_awkward_series_are_read(scans, tmp_path, folder, shape):
    volume = read_series(
        restored(scans / f"awkward/small-series/{folder}", tmp_path)
    ).volume
    assert volume.geometry.shape == shape
    assert volume.values_zyx.std(axis=(1, 2)).min() > 0


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("mr-multiecho", "repeated"),
        ("small-series/failing/notavolume/001", "repeated"),
        ("small-series/failing/sliceincrement/001", "missing"),
        ("small-series/failing/sliceincrement/002", "missing"),
        ("small-series/failing/sliceorientation/001", "orientation"),
    ],
)
def test_real_unsound_series_are_held(scans, tmp_path, folder, cause):
    with pytest.raises(HoldError, match=cause):
        read_series(restored(scans / f"awkward/{folder}", tmp_path))


@pytest.mark.parametrize(
    "attributes",
    [
        *(
            {"RescaleType": unit}
            for unit in ("mg/cm3", "HU_MOD", "10^23/ML", "ed", "US")
        ),
        {
            "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"],
            "RescaleType": "HU",
        },
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"]},
        {"MultienergyCTAcquisition": "YES"},
    ],
)
def test_only_what_is_known_to_be_in_hounsfield_units_is_taken(ct_files, attributes):
    edit(ct_files[5], **attributes)
    with pytest.raises(HoldError, match="not Hounsfield units"):
        read_series(ct_files)


@pytest.mark.parametrize(
    "unit", ["HU", "hu", "Hounsfield Unit", "HOUNSFIELD_UNITS", ""]
)
def test_hounsfield_units_as_scanners_spell_them(ct_files, unit):
    edit(
        ct_files[5], RescaleType=unit, ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI"]
    )
    assert len(read_series(ct_files).frames) == len(ct_files)


def test_a_site_may_vouch_for_an_unspecified_unit_and_for_no_other(ct_files, tmp_path):
    (config := tmp_path / "node.ini").write_text(
        "[node]\naccept_unspecified_unit = yes"
    )
    edit(ct_files[5], RescaleType="US")
    assert contour_node.contour(ct_files, "body", config=config)["Body"].mask
    edit(ct_files[5], RescaleType="MGML")
    with pytest.raises(HoldError, match="in MGML"):
        contour_node.contour(ct_files, "body", config=config)
