"""Peers that misbehave in the ways that real ones do."""

from io import BytesIO

from pydicom import Dataset, dcmread
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from contour_node.network.dimse.stand_in import StandIn
from tests.support.nodes import wait_for


class Scripted(StandIn):
    """Gives each of `replies` once, and then success. None drops the association instead.

    A reply is a status, or a status with a comment.
    """

    def __init__(self, *replies, **options):
        self.replies = list(replies)
        super().__init__(**options)

    def on_store(self, event):
        super().on_store(event)
        reply = self.replies.pop(0) if self.replies else 0
        if reply is None:
            event.assoc.abort()
        if isinstance(reply, tuple):
            answer = Dataset()
            answer.Status, answer.ErrorComment = reply
            return answer
        return reply or 0


def datasets(stand_in):
    return [dcmread(BytesIO(content)) for content in stand_in.received]


def modalities(stand_in):
    return [each.Modality for each in datasets(stand_in)]


def send_part_of(node, association, path, pdus):
    """The command of a C-STORE, and then so many PDUs of 1,000 bytes."""
    image = dcmread(path)
    context = association._get_valid_context(
        image.SOPClassUID, image.file_meta.TransferSyntaxUID
    )
    request = C_STORE()
    request.MessageID = 99
    request.AffectedSOPClassUID = image.SOPClassUID
    request.AffectedSOPInstanceUID = image.SOPInstanceUID
    request.DataSet = BytesIO(
        encode(image, context.transfer_syntax[0].is_implicit_VR, True)
    )
    message = C_STORE_RQ()
    message.primitive_to_message(request)
    for pdu in list(message.encode_msg(context.context_id, 1000))[: 1 + pdus]:
        association.dul.send_pdu(pdu)
    wait_for(association.dul.to_provider_queue.empty)
    wait_for(
        lambda: any(
            each.dimse.message for each in node.listener.server.active_associations
        )
    )


def spoil_uid(path):
    """The file's meta header, from which the command is made, names another image."""
    image = dcmread(path)
    spoilt = path.with_suffix(".spoilt")
    image.file_meta.MediaStorageSOPInstanceUID = "1.2.3"
    image.save_as(spoilt)
    return spoilt


def garble(path):
    """Nothing of the data set can be read."""
    content, garbled = path.read_bytes(), path.with_suffix(".garbled")
    start = content.index(b"\x08\x00\x08\x00")
    garbled.write_bytes(content[:start] + b"\x08\x00\x05\x00CS\xff\x7f" + bytes(64))
    return garbled
