"""A series that comes again is a repeat or a correction, by what its images hold."""

import pytest
from pydicom import dcmread

from contour_node.store.audit_file import find_lines
from contour_node.store.spool import image_key
from contour_node.workflow import operations
from contour_node.workflow.retention import delete_old_images
from tests.support.nodes import LONG_WAIT, QUIET
from tests.support.peers import datasets
from tests.support.phantoms import edit
from tests.support.tools import run_tool

SECOND_TITLE = "[route:b]\ncalled_ae = OTHER\ntemplate = body\ndestinations = tps"


@pytest.fixture
def node(make_node, database):
    return make_node(node=database and f"database = {database}", sections=SECOND_TITLE)


@pytest.fixture
def first(node, tps, ct_files):
    """The structure set that has been delivered."""
    node.push(ct_files)
    node.advance(QUIET)
    return datasets(tps)[0]


def correct(paths, **attributes):
    for path in paths:
        edit(path, **attributes)


def move_left(paths):
    for path in paths:
        x, y, z = dcmread(path).ImagePositionPatient
        edit(path, ImagePositionPatient=[x + 30, y, z])


def blank_a_corner(paths):
    for path in paths:
        pixels = dcmread(path).pixel_array
        pixels[:24, :32] = -1000
        edit(path, PixelData=pixels.tobytes())


def first_point(rtstruct):
    return rtstruct.ROIContourSequence[0].ContourSequence[0].ContourData[:3]


@pytest.mark.parametrize(
    "is_deleted", [False, True], ids=["images here", "images deleted"]
)
def test_corrected_geometry_gets_a_new_result_and_an_alert(
    node, tps, ct_files, first, is_deleted
):
    delete_old_images(node.store, 0 if is_deleted else 7)
    move_left(ct_files)
    node.push(ct_files)
    node.advance(QUIET)
    _, second = datasets(tps)
    assert first_point(second)[0] == pytest.approx(first_point(first)[0] + 30)
    assert (
        f"Replaces structure set {first.SOPInstanceUID}"
        in second.StructureSetDescription
    )
    assert node.states() == ["superseded", "delivered"]
    (alert,) = node.alerts()
    assert f"do not use structure set {first.SOPInstanceUID} at tps" in alert


def test_another_patient_after_retention_is_filed_under_that_patient(
    node, tps, ct_files, first
):
    delete_old_images(node.store, 0)
    correct(ct_files, PatientID="RIGHT")
    node.push(ct_files)
    node.advance(QUIET)
    assert [each.PatientID for each in datasets(tps)] == ["SYNTHETIC", "RIGHT"]
    assert [job["patient_id"] for job in node.jobs()] == ["SYNTHETIC", "RIGHT"]
    node.events()
    lines = find_lines(node.store, 0, None, "", "RIGHT", None).values()
    assert [line.split()[1] for line in lines] == ["received", "contoured", "delivered"]
    assert first.SOPInstanceUID in node.alerts()[0]
    assert "SYNTHETIC" not in node.alerts()[0]


@pytest.mark.parametrize("way_out", ["release", "cancel"])
def test_two_patients_for_one_series_need_an_operator(
    node, tps, ct_files, first, way_out
):
    correct(ct_files, PatientID="RIGHT")
    for _ in range(2):
        node.push(ct_files)
        node.advance(LONG_WAIT)
    assert [(job["patient_id"], job["state"]) for job in node.jobs()] == [
        ("SYNTHETIC", "superseded"),
        ("RIGHT", "held"),
    ]
    getattr(operations, way_out)(node.store, 2, "me")
    if way_out == "cancel":
        node.push(ct_files)
    node.advance(QUIET)
    assert datasets(tps)[-1].PatientID == node.jobs()[-1]["patient_id"] == "RIGHT"


def test_a_correction_in_the_quiet_period_is_all_that_leaves(node, tps, ct_files):
    node.push(ct_files)
    node.advance(1)
    correct(ct_files, PatientSex="F")
    node.push(ct_files)
    node.advance(QUIET)
    assert ([each.PatientSex for each in datasets(tps)], node.alerts()) == (["F"], [])


def test_old_and_corrected_slices_never_make_one_volume(node, tps, ct_files, first):
    blank_a_corner(ct_files)
    node.push(ct_files[:6])
    node.advance(LONG_WAIT)
    assert (node.states(), len(tps.received)) == (["superseded", "held"], 1)
    node.push(ct_files[6:])
    node.advance(LONG_WAIT)
    assert (node.states(), len(tps.received)) == (["superseded", "delivered"], 2)
    assert len(list(node.data_dir.rglob("images/*"))) == 12


@pytest.mark.parametrize(
    "is_deleted", [False, True], ids=["images here", "images deleted"]
)
def test_a_compressed_copy_is_a_repeat(node, tps, ct_files, first, is_deleted):
    delete_old_images(node.store, 0 if is_deleted else 7)
    for path in ct_files:
        run_tool("dcmcjpeg", "+e1", path, path)
    node.push(ct_files)
    node.advance(QUIET)
    assert (tps.received[0] == tps.received[1], node.states()) == (True, ["delivered"])
    assert node.alerts() == []


def test_a_correction_of_what_routing_reads_is_routed_again(make_node, tps, ct_files):
    route = (
        "[route:{0}]\nmatch.ProtocolName = {0}\ntemplate = {0}\ndestinations = tps\n"
    )
    node = make_node(sections=route.format("lungs-bone"))
    for protocol in ("lungs-bnoe", "lungs-bone"):
        correct(ct_files, ProtocolName=protocol)
        node.push(ct_files)
        node.advance(QUIET)
    assert [job["template"] for job in node.jobs()] == ["body", "lungs-bone"]


@pytest.mark.parametrize(
    "change",
    [move_left, lambda paths: correct(paths, PatientID="RIGHT")],
    ids=["place", "patient"],
)
def test_a_correction_sent_to_another_title_recalls_the_result(
    node, tps, ct_files, first, change
):
    change(ct_files)
    node.push(ct_files, called="OTHER")
    node.advance(QUIET)
    node.advance()
    assert node.states() == ["held", "delivered"]
    assert first.SOPInstanceUID in node.alerts()[0]


def test_a_patient_id_in_another_character_set_is_the_same_patient(node, tps, ct_files):
    for character_set in ("ISO_IR 100", "ISO_IR 192"):
        correct(ct_files, SpecificCharacterSet=character_set, PatientID="Å12")
        node.push(ct_files)
        node.advance(QUIET)
    assert (node.job()["patient_id"], tps.received[0] == tps.received[1]) == (
        "Å12",
        True,
    )


def test_a_lost_file_that_comes_back_with_other_content_is_a_correction(
    node, tps, ct_files
):
    node.push(ct_files)
    next(
        node.data_dir.rglob(f"{image_key(dcmread(ct_files[-1]).SOPInstanceUID)}*")
    ).unlink()
    node.advance(QUIET)
    operations.release(node.store, 1, "me")
    node.advance()
    assert "11 slices" in datasets(tps)[0].StructureSetDescription
    blank_a_corner(ct_files)
    node.push(ct_files[-1:])
    node.advance(LONG_WAIT)
    assert (node.states(), len(tps.received)) == (["superseded", "held"], 1)
