import numpy as np
import pytest
from pydicom import dcmread

from contour_node.dicom import content
from contour_node.dicom.series import read_series
from tests.support.phantoms import SAGITTAL, edit, enhanced
from tests.support.tools import TRANSCODERS, run_tool

ROUTED_BY = ["ProtocolName"]


def digest(path):
    return content.digest_of_file(path, ROUTED_BY)


@pytest.mark.parametrize("syntax", TRANSCODERS)
def test_another_transfer_syntax_is_the_same_content(ct_files, syntax):
    before = digest(ct_files[0])
    run_tool(*TRANSCODERS[syntax], ct_files[0], ct_files[0])
    assert digest(ct_files[0]) == before


def test_what_an_archive_changes_in_passing_is_the_same_content(ct_files):
    path = ct_files[0]
    edit(path, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jörg")
    before = digest(path)
    edit(
        path,
        SpecificCharacterSet="ISO_IR 192",
        PatientName="Müller^Jörg^^",
        ImageOrientationPatient=["1", "-0", "0", "0", "1.0", "0"],
        RetrieveAETitle="PACS",
        LossyImageCompression="00",
        RescaleIntercept=-1024,
        PixelRepresentation=0,
        PixelData=(dcmread(path).pixel_array + 1024).astype(np.uint16).tobytes(),
    )
    assert digest(path) == before


@pytest.mark.parametrize(
    "change",
    [
        {"PatientID": "OTHER"},
        {"PatientSex": "F"},
        {"IssuerOfPatientID": "ELSEWHERE"},
        {"AccessionNumber": "7"},
        {"FrameOfReferenceUID": "1.2"},
        {"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]},
        {"ImagePositionPatient": [-94.5, -70.5, -21.9]},
        {"PixelSpacing": [3, 3.01]},
        {"RescaleIntercept": 1},
        {"PixelData": bytes(48 * 64 * 2)},
        {"ImageType": ["DERIVED", "PRIMARY", "MPR"]},
        {"ProtocolName": "Pelvis"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_correction_is_other_content(ct_files, change):
    before = digest(ct_files[0])
    edit(ct_files[0], **change)
    assert digest(ct_files[0]) != before


def test_the_worker_and_the_listener_reach_the_same_digest(ct_files, tmp_path):
    shuffled_frames = [enhanced(ct_files[5:] + ct_files[:5], tmp_path / "enhanced.dcm")]
    edit(ct_files[0], ImageType="LOCALIZER", ImageOrientationPatient=list(SAGITTAL))
    for paths in (ct_files, shuffled_frames):
        from_files = content.combined_digest(
            content.digests_in_own_process(paths, ROUTED_BY)
        )
        assert content.digest_of_series(read_series(paths), ROUTED_BY) == from_files
