"""A data folder as format 1 left it, made from a phantom. It must open, whole, for ever."""

import shutil
from io import BytesIO
from pathlib import Path

from pydicom import dcmread

from contour_node.inference.weights import load_networks
from contour_node.node.stand_in import StandIn
from contour_node.store.audit_file import verify_audit
from contour_node.workflow import operations
from tests.support.nodes import QUIET, SteppedNode


def test_a_format_1_folder_opens_and_its_work_goes_on(tmp_path):
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "var")
    tps = StandIn()
    node = SteppedNode(tmp_path, tps.port)
    assert [(job["patient_id"], job["state"], job["instances"]) for job in node.jobs()] == [
        ("DELIVERED", "delivered", 3),
        ("HELD", "held", 3),
        ("UNSENT", "sending", 3),
        ("QUEUED", "queued", 3),
    ]
    assert verify_audit(node.store) == 9
    assert len(load_networks(node.settings.models.get("stand-in"))) == 1
    operations.release(node.store, 2, "test")
    operations.resend(node.store, 1, "test")
    node.advance(10 * QUIET)
    node.close()
    tps.close()
    assert {job["state"] for job in node.jobs()} == {"delivered"}
    sent = {
        each.PatientID: each.SOPInstanceUID for each in map(dcmread, map(BytesIO, tps.received))
    }
    assert sent == {job["patient_id"]: job["deliveries"][0]["rtstruct_uid"] for job in node.jobs()}
