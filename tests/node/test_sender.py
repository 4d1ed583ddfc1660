from io import BytesIO

import pytest
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from contour_node.imaging.export import write_series
from contour_node.node.stand_in import StandIn, free_port
from contour_node.workflow.outbox import MAX_BACKOFF_SECONDS
from tests.support.nodes import QUIET
from tests.support.phantoms import CORONAL, grid, phantom


class Scripted(StandIn):
    """Gives each of `replies` once, and then success. None drops the association instead."""

    def __init__(self, *replies, **options):
        self.replies = list(replies)
        super().__init__(**options)

    def on_store(self, event):
        super().on_store(event)
        reply = self.replies.pop(0) if self.replies else 0
        if reply is None:
            event.assoc.abort()
        return reply or 0


@pytest.fixture
def scripted():
    peers = []
    yield lambda *replies, **options: peers.append(Scripted(*replies, **options)) or peers[-1]
    for each in peers:
        each.close()


def datasets(stand_in):
    return [dcmread(BytesIO(content)) for content in stand_in.received]


def test_only_success_delivers_and_every_try_sends_the_same_bytes(make_node, scripted, ct_files):
    tps = scripted(0xA700, None, 0x0110)
    node = make_node(tps.port)
    node.push(ct_files)
    for wait, tries in ((QUIET, 1), (0.5, 1), (0.5, 2), (1.5, 2), (0.5, 3)):
        node.advance(wait)
        assert (node.job()["state"], len(tps.received)) == ("sending", tries)
    node.advance(4)
    assert (node.job()["state"], len(tps.received), len(set(tps.received))) == ("delivered", 4, 1)


def test_a_warning_is_not_success(make_node, scripted, ct_files):
    node = make_node(scripted(0xB000).port)
    node.push(ct_files)
    node.advance(QUIET)
    assert node.job()["state"] == "held"
    assert "0xB000" in node.job()["reason"]


def test_a_destination_that_is_down_delays_only_itself(make_node, scripted, tps, ct_files):
    port = free_port()
    node = make_node(
        sections=f"[destination:pacs]\nae_title = PACS\nhost = 127.0.0.1\nport = {port}\n"
        "[route:both]\ntemplate = body\ndestinations = pacs, tps"
    )
    node.push(ct_files)
    for _ in range(8):
        node.advance(3 * 3600)
    assert (node.job()["state"], len(tps.received)) == ("sending", 1)
    assert len(node.events("undelivered")) == 1
    pacs = scripted(port=port)
    node.advance(MAX_BACKOFF_SECONDS)
    assert (node.job()["state"], len(tps.received), len(pacs.received)) == ("delivered", 1, 1)


def test_a_delivery_fails_in_the_end_and_sending_again_runs_it_again(make_node, scripted, ct_files):
    port = free_port()
    node = make_node(port, node="give_up_hours = 1")
    node.push(ct_files)
    node.advance(QUIET)
    node.advance(3601)
    assert node.job()["state"] == "failed"
    tps = scripted(port=port)
    node.push(ct_files)
    node.advance(QUIET)
    assert node.job()["state"] == "delivered"
    assert "Replaces" not in datasets(tps)[0].StructureSetDescription


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, ExplicitVRLittleEndian])
def test_a_peer_with_one_syntax_gets_images_first_and_valid_numbers(
    make_node, scripted, ct_files, syntax
):
    tps = scripted(syntaxes=[syntax])
    node = make_node(
        tps.port, tps="forward_images = yes\nseg = yes\ncodes = sct\nrename.body = External"
    )
    originals = {image.SOPInstanceUID: image.PixelData for image in map(dcmread, ct_files)}
    compressed = dcmread(ct_files[0])
    compressed.compress(RLELossless, generate_instance_uid=False)
    compressed.save_as(ct_files[0])
    node.push(ct_files)
    node.advance(QUIET)
    *images, rtstruct, seg = datasets(tps)
    assert {image.SOPInstanceUID: image.PixelData for image in images} == originals
    assert rtstruct.ROIContourSequence[0].ContourSequence[0]["ContourData"].VR == "DS"
    assert (
        rtstruct.StructureSetROISequence[0].ROIName
        == seg.SegmentSequence[0].SegmentLabel
        == "External"
    )
    (code,) = rtstruct.RTROIObservationsSequence[0].RTROIIdentificationCodeSequence
    assert (code.CodingSchemeDesignator, code.CodeValue) == ("SCT", "38266002")


TILTED = grid(cosines=(1, 0, 0, 0, 0.96, -0.28), shear=-0.28 / 0.96)


@pytest.mark.parametrize(
    ("volume", "setting", "state"),
    [
        (phantom(TILTED), "", "held"),
        (phantom(TILTED), "non_axial = send", "delivered"),
        (phantom(grid(cosines=CORONAL), "MR"), "", "delivered"),
        (phantom(grid(cosines=CORONAL), "MR"), "non_axial = hold", "held"),
    ],
)
def test_contours_off_the_axial_plane(make_node, tps, tmp_path, volume, setting, state):
    node = make_node(tps=setting)
    node.push(write_series(volume, tmp_path / "images"))
    node.advance(QUIET)
    assert (node.job()["state"], len(tps.received)) == (state, state == "delivered")
    assert ("non_axial = send in [destination:tps]" in node.job()["reason"]) == (state == "held")
