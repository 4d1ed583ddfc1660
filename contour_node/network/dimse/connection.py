"""One connection: bounded in what it may gather, and woken by events where pynetdicom polls.

This leans on pynetdicom's internals, which is why its minor version is pinned.
"""

import queue
import select
import socket
import sys
import time
from contextlib import suppress
from ssl import SSLSocket
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

from contour_node.dicom.elements import element, uid_element
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS

MAX_ASSOCIATIONS = 64
MAX_PDU_BYTES = 4 * 2**20
MAX_OBJECT_BYTES = 2 * 2**30
_MAX_UNANSWERED = 2  # requests; asynchronous operations are never negotiated
_WAIT_SECONDS = 0.005
_SMALL_PDU_BYTES = 512
_LAST_OF_COMMAND = b"\x03"


def tune_connection(event: evt.Event) -> None:
    """For EVT_CONN_OPEN in both roles. pynetdicom leaves sockets without any timeout."""
    transport = event.assoc.dul.socket
    if transport and transport.socket:
        transport.socket.settimeout(
            transport.socket.gettimeout() or event.assoc.network_timeout
        )
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.__class__, event.assoc.dimse.__class__ = _BoundedSocket, _Messages
        if event.assoc.is_acceptor:
            transport.__class__ = _PromptSocket
            event.assoc.dul._run_loop_delay = 0
            event.assoc.dimse.msg_queue = _Requests(event.assoc)


class _BoundedSocket(AssociationSocket):
    """Reads a PDU in one piece, and refuses to gather more than the limits allow."""

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > MAX_PDU_BYTES or self._is_too_full():
            raise ConnectionError("the peer sent more than the size limits allow")
        data, filled = bytearray(nr_bytes), 0
        while filled < nr_bytes and self.socket:
            if not (count := self.socket.recv_into(memoryview(data)[filled:])):
                break
            filled += count
            # A sender with Nagle's algorithm on holds its last bytes back until it hears from us.
            if sys.platform == "linux":
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data if filled == nr_bytes else data[:filled]

    def _is_too_full(self) -> bool:
        own = _gathered(self.assoc)
        is_flooded = (
            self.assoc.is_acceptor
            and self.assoc.dimse.msg_queue.qsize() > _MAX_UNANSWERED
        )
        if own > MAX_OBJECT_BYTES or is_flooded:
            return True
        is_large = own > MAX_OBJECT_BYTES / MAX_ASSOCIATIONS
        return (
            is_large
            and sum(map(_gathered, self.assoc.ae.active_associations))
            > 2 * MAX_OBJECT_BYTES
        )


def _gathered(association: Association) -> int:
    message = association.dimse.message
    parts = (message.data_set, message.encoded_command_set) if message else ()
    return sum(part.tell() for part in parts if part)


class _Requests(queue.Queue[Any]):
    """Images are stored by the thread that read them, which saves two hand-overs for each."""

    def __init__(self, association: Association) -> None:
        super().__init__()
        self._association = association

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        context_id, request = item
        is_image = (
            isinstance(request, C_STORE)
            and request.AffectedSOPClassUID in MODALITY_OF_CLASS
        )
        if is_image and context_id in self._association._accepted_cx:
            self._association._serve_request(request, context_id)
        else:
            super().put(item, block, timeout)


class _Messages(DIMSEServiceProvider):
    def get_msg(self, block: bool = False) -> Any:
        if block:
            return super().get_msg(block)
        # As a requestor it could take the reply that the caller is waiting for.
        if self.assoc.is_acceptor:
            with suppress(queue.Empty):
                return self.msg_queue.get(timeout=_WAIT_SECONDS)
        return None, None

    def send_msg(self, primitive: Any, context_id: int) -> None:
        """Building a C-STORE reply from a data set takes a tenth of an image's whole time."""
        is_success = isinstance(primitive, C_STORE) and primitive.Status == 0
        if not is_success or 0 < self.maximum_pdu_size < _SMALL_PDU_BYTES:
            return super().send_msg(primitive, context_id)
        numbers = {
            "CommandField": 0x8001,
            "MessageIDBeingRespondedTo": primitive.MessageIDBeingRespondedTo,
            "CommandDataSetType": 0x0101,
            "Status": primitive.Status,
        }
        command = uid_element("AffectedSOPClassUID", primitive.AffectedSOPClassUID)
        command += b"".join(
            element(key, n.to_bytes(2, "little")) for key, n in numbers.items()
        )
        command += uid_element(
            "AffectedSOPInstanceUID", primitive.AffectedSOPInstanceUID
        )
        length = element("CommandGroupLength", len(command).to_bytes(4, "little"))
        data = P_DATA()
        data.presentation_data_value_list.append(
            (context_id, _LAST_OF_COMMAND + length + command)
        )
        return self.dul.send_pdu(data)


class _PromptSocket(_BoundedSocket):
    """Waits for the peer's data, and not for a timer."""

    @property
    def ready(self) -> bool:
        if self.socket is None:
            time.sleep(_WAIT_SECONDS)
        elif self.event_queue.empty() and not (
            isinstance(self.socket, SSLSocket) and self.socket.pending()
        ):
            with suppress(OSError, ValueError):
                return bool(select.select([self.socket], [], [], _WAIT_SECONDS)[0])
        return super().ready
