"""pynetdicom's entities and server, with the faults of their defaults put right."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from socketserver import BaseServer, TCPServer
from types import SimpleNamespace
from typing import Any

from pynetdicom import AE, _config, timer
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from contour_node import __version__
from contour_node.config.settings import Settings
from contour_node.errors import ContourNodeError
from contour_node.network.dimse.connection import MAX_ASSOCIATIONS

MAX_WAITING = 128  # connections that have not been admitted yet
OFFERED_PDU_BYTES = 2**20
NEGOTIATION_SECONDS = 15
CONNECT_SECONDS = 10
REPLY_SECONDS = 120


def make_entity(ae_title: str, idle_seconds: float = REPLY_SECONDS) -> AE:
    # Its own log would print data sets, with patients' names.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    _config.STORE_SEND_CHUNKED_DATASET = True  # a file is sent as it is, byte for byte
    # Its timers read the wall clock, so a step forward would abort every open association.
    timer.time = SimpleNamespace(time=time.monotonic)  # type: ignore[attr-defined, assignment]
    entity = AE(ae_title)
    entity.implementation_version_name = f"CONTOUR_{__version__}"
    entity.maximum_associations = MAX_ASSOCIATIONS + MAX_WAITING  # it counts both
    entity.maximum_pdu_size = OFFERED_PDU_BYTES
    entity.connection_timeout = CONNECT_SECONDS
    entity.acse_timeout = NEGOTIATION_SECONDS
    entity.dimse_timeout = idle_seconds
    entity.network_timeout = idle_seconds
    return entity


def tls_context(settings: Settings, protocol: ssl._SSLMethod) -> ssl.SSLContext:
    """Both ends show a certificate, and only the site's own authorities are trusted."""
    node, context = settings.node, ssl.SSLContext(protocol)
    context.minimum_version, context.verify_mode = (
        ssl.TLSVersion.TLSv1_2,
        ssl.CERT_REQUIRED,
    )
    certificate, key, authorities = (
        settings.path(name or Path())
        for name in (node.tls_certificate, node.tls_key, node.tls_ca)
    )
    try:
        context.load_cert_chain(certificate, key, password="")
        context.load_verify_locations(authorities)
    except OSError as error:
        raise ContourNodeError(
            f"Cannot use {certificate}, {key} and {authorities}: {error}"
        ) from error
    return context


class Server(ThreadedAssociationServer):
    """A connection that has not yet been admitted can hold up no other."""

    request_queue_size = 128
    daemon_threads = True

    def __init__(
        self,
        *arguments: Any,
        on_tls_refusal: Callable[[str, str], None],
        **options: Any,
    ) -> None:
        self._on_tls_refusal = on_tls_refusal
        self._waiting: dict[socket.socket, None] = {}  # oldest first
        self._lock = threading.Lock()
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = TCPServer.get_request(self)
        connection.settimeout(min(NEGOTIATION_SECONDS, self.ae.network_timeout or 0))
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(
                connection, True, do_handshake_on_connect=False
            )
        with self._lock:
            self._waiting = {
                each: None
                for each in (*self._waiting, connection)
                if each.fileno() >= 0
            }
            if len(self._waiting) > MAX_WAITING:
                del self._waiting[oldest := next(iter(self._waiting))]
                with suppress(OSError):
                    socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return connection, address

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """pynetdicom polls each connection, so it gets one only when there is something to read."""
        try:
            if isinstance(request, ssl.SSLSocket):
                request.do_handshake()
            elif not request.recv(1, socket.MSG_PEEK):
                raise ConnectionError
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not isinstance(
                error, ssl.SSLEOFError
            ):
                self._on_tls_refusal(client_address[0], error.reason)
            request.close()
        else:
            super().process_request_thread(request, client_address)

    def admit(self, association: Association) -> None:
        if connection := association.dul.socket and association.dul.socket.socket:
            connection.settimeout(association.network_timeout)
            with self._lock:
                self._waiting.pop(connection, None)

    def shutdown(self) -> None:
        BaseServer.shutdown(
            self
        )  # the inherited method expects to have been started by the AE
        self.server_close()
