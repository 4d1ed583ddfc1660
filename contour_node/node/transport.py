"""pynetdicom, with the faults of its defaults put right."""

import socket
from socketserver import BaseServer

from pynetdicom import AE, _config, evt
from pynetdicom.transport import AssociationSocket, ThreadedAssociationServer

from contour_node import __version__

MAX_ASSOCIATIONS = 64
MAX_PDU_BYTES = 4 * 2**20
MAX_OBJECT_BYTES = 2 * 2**30
OFFERED_PDU_BYTES = 2**20
NEGOTIATION_SECONDS = 15
CONNECT_SECONDS = 10
REPLY_SECONDS = 120


def make_entity(ae_title: str, idle_seconds: float = REPLY_SECONDS) -> AE:
    # Its own log would print data sets, with patients' names.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.STORE_SEND_CHUNKED_DATASET = True  # a file is sent as it is, byte for byte
    entity = AE(ae_title)
    entity.implementation_version_name = f"CONTOUR_{__version__}"
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.maximum_pdu_size = OFFERED_PDU_BYTES
    entity.connection_timeout = CONNECT_SECONDS
    entity.acse_timeout = NEGOTIATION_SECONDS
    entity.dimse_timeout = REPLY_SECONDS
    entity.network_timeout = idle_seconds
    return entity


class Server(ThreadedAssociationServer):
    request_queue_size = 128
    daemon_threads = True

    def shutdown(self) -> None:
        BaseServer.shutdown(self)  # the inherited method expects to have been started by the AE
        self.server_close()


def tune_connection(event: evt.Event) -> None:
    """For EVT_CONN_OPEN in both roles. pynetdicom leaves sockets without any timeout."""
    association = event.assoc
    transport = association.dul.socket
    if transport and transport.socket:
        transport.socket.settimeout(association.network_timeout)
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.__class__ = _BoundedSocket


class _BoundedSocket(AssociationSocket):
    """Reads a PDU in one piece, and refuses to gather more than the limits allow."""

    def recv(self, nr_bytes: int) -> bytearray:
        message = self.assoc.dimse.message
        parts = (message.data_set, message.encoded_command_set) if message else ()
        gathered = sum(part.tell() for part in parts if part)
        if nr_bytes > MAX_PDU_BYTES or gathered > MAX_OBJECT_BYTES:
            raise ConnectionError("the peer sent more than the size limits allow")
        data, filled = bytearray(nr_bytes), 0
        while filled < nr_bytes and self.socket:
            if not (count := self.socket.recv_into(memoryview(data)[filled:])):
                break
            filled += count
        return data if filled == nr_bytes else data[:filled]
