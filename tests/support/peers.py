"""Peers that misbehave in the ways that real ones do."""

from io import BytesIO

from pydicom import Dataset, dcmread
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from contour_node.network.dimse.stand_in import StandIn
from contour_node.network.dimse.statuses import SUCCESS
from tests.support.nodes import wait_for


class Scripted(StandIn):
    """Gives each of `replies` once, and then success.

    A reply is a status, or a status with a comment. None aborts the association.
    """

    def __init__(self, *replies, **options):
        self.replies = list(replies)
        super().__init__(**options)

    def on_store(self, event):
        super().on_store(event)
        if not self.replies:
            return SUCCESS
        reply = self.replies.pop(0)
        if reply is None:
            event.assoc.abort()
            return SUCCESS
        if isinstance(reply, tuple):
            answer = Dataset()
            answer.Status, answer.ErrorComment = reply
            return answer
        return reply


def datasets(stand_in):
    return [dcmread(BytesIO(content)) for content in stand_in.received]


def modalities(stand_in):
    return [dataset.Modality for dataset in datasets(stand_in)]


def send_part_of(node, association, path, pdus):
    """Send the command of a C-STORE, and then only so many PDUs of 1,000 bytes."""
    image = dcmread(path)
    file_syntax = image.file_meta.TransferSyntaxUID
    context = association._get_valid_context(image.SOPClassUID, file_syntax)
    is_implicit_vr = context.transfer_syntax[0].is_implicit_VR

    request = C_STORE()
    request.MessageID = 99
    request.AffectedSOPClassUID = image.SOPClassUID
    request.AffectedSOPInstanceUID = image.SOPInstanceUID
    request.DataSet = BytesIO(encode(image, is_implicit_vr, is_little_endian=True))
    message = C_STORE_RQ()
    message.primitive_to_message(request)

    command_pdu, *data_pdus = message.encode_msg(context.context_id, 1000)
    for pdu in [command_pdu, *data_pdus[:pdus]]:
        association.dul.send_pdu(pdu)
    wait_for(association.dul.to_provider_queue.empty)
    wait_for(lambda: _is_within_message(node))


def _is_within_message(node):
    associations = node.listener.server.active_associations
    return any(association.dimse.message for association in associations)


def spoil_uid(path):
    """Make a copy whose meta header, and so whose command, names another image."""
    image = dcmread(path)
    spoilt = path.with_suffix(".spoilt")
    image.file_meta.MediaStorageSOPInstanceUID = "1.2.3"
    image.save_as(spoilt)
    return spoilt


def garble(path):
    """Make a copy of which nothing but the meta header can be read."""
    content = path.read_bytes()
    image_type_start = content.index(b"\x08\x00\x08\x00")
    overlong_element = b"\x08\x00\x05\x00CS\xff\x7f" + bytes(64)
    garbled = path.with_suffix(".garbled")
    garbled.write_bytes(content[:image_type_start] + overlong_element)
    return garbled
