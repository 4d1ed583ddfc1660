"""One connection: bounded in what it may gather, and woken by events where pynetdicom polls.

This leans on pynetdicom's internals, which is why its minor version is pinned.
"""

import queue
import select
import socket
from contextlib import suppress
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.transport import AssociationSocket

MAX_ASSOCIATIONS = 64
MAX_PDU_BYTES = 4 * 2**20
MAX_OBJECT_BYTES = 2 * 2**30
_MAX_UNANSWERED = 2  # requests; asynchronous operations are never negotiated
_WAIT_SECONDS = 0.005


def tune_connection(event: evt.Event) -> None:
    """For EVT_CONN_OPEN in both roles. pynetdicom leaves sockets without any timeout."""
    transport = event.assoc.dul.socket
    if transport and transport.socket:
        transport.socket.settimeout(transport.socket.gettimeout() or event.assoc.network_timeout)
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.__class__, event.assoc.dimse.__class__ = _BoundedSocket, _Messages
        if event.assoc.is_acceptor:
            transport.__class__ = _PromptSocket
            event.assoc.dul._run_loop_delay = 0
            event.assoc.bind(evt.EVT_DIMSE_RECV, _PromptSocket.expect_reply)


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
        return data if filled == nr_bytes else data[:filled]

    def _is_too_full(self) -> bool:
        own = _gathered(self.assoc)
        is_flooded = self.assoc.is_acceptor and self.assoc.dimse.msg_queue.qsize() > _MAX_UNANSWERED
        if own > MAX_OBJECT_BYTES or is_flooded:
            return True
        is_large = own > MAX_OBJECT_BYTES / MAX_ASSOCIATIONS
        return (
            is_large
            and sum(map(_gathered, self.assoc.ae.active_associations)) > 2 * MAX_OBJECT_BYTES
        )


def _gathered(association: Association) -> int:
    message = association.dimse.message
    parts = (message.data_set, message.encoded_command_set) if message else ()
    return sum(part.tell() for part in parts if part)


class _Messages(DIMSEServiceProvider):
    """What the association's own thread gets when it looks for a request."""

    def get_msg(self, block: bool = False) -> Any:
        if block:
            return super().get_msg(block)
        # As a requestor it could take the reply that the caller is waiting for.
        if self.assoc.is_acceptor:
            with suppress(queue.Empty):
                return self.msg_queue.get(timeout=_WAIT_SECONDS)
        return None, None


class _PromptSocket(_BoundedSocket):
    """Waits for what comes next, the peer's data or our reply, and not for a timer."""

    _is_reply_due = False

    @staticmethod
    def expect_reply(event: evt.Event) -> None:
        if isinstance(transport := event.assoc.dul.socket, _PromptSocket):
            transport._is_reply_due = True

    @property
    def ready(self) -> bool:
        if (is_ready := super().ready) or not self.event_queue.empty():
            return is_ready
        outgoing = self.provider_queue
        if self._is_reply_due or self.socket is None:
            with outgoing.not_empty:
                outgoing.not_empty.wait_for(lambda: outgoing.queue, _WAIT_SECONDS)
        else:
            with suppress(OSError, ValueError):
                select.select([self.socket], [], [], _WAIT_SECONDS)
        return False

    def send(self, bytestream: bytes) -> None:
        self._is_reply_due = False
        super().send(bytestream)
