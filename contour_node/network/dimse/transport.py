"""pynetdicom's application entity and server, set up to run unattended."""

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
    """Make an application entity that gives up on a peer after this long a silence."""
    _configure_pynetdicom()
    entity = AE(ae_title)
    entity.implementation_version_name = f"CONTOUR_{__version__}"
    # pynetdicom counts the connections that are still negotiating as well.
    entity.maximum_associations = MAX_ASSOCIATIONS + MAX_WAITING
    entity.maximum_pdu_size = OFFERED_PDU_BYTES
    entity.connection_timeout = CONNECT_SECONDS
    entity.acse_timeout = NEGOTIATION_SECONDS
    entity.dimse_timeout = idle_seconds
    entity.network_timeout = idle_seconds
    return entity


def _configure_pynetdicom() -> None:
    """Change those defaults of pynetdicom that hold for the whole process."""
    # It would log data sets, and those hold patients' names.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = False
    _config.LOG_RESPONSE_IDENTIFIERS = False

    # It would decode a file and encode it again, but a file must go byte for byte.
    _config.STORE_SEND_CHUNKED_DATASET = True

    # Its timers read the wall clock, so a step forward would abort every open
    # association.
    steady_clock = SimpleNamespace(time=time.monotonic)
    timer.time = steady_clock  # type: ignore[attr-defined, assignment]


def tls_context(settings: Settings, protocol: ssl._SSLMethod) -> ssl.SSLContext:
    """Set up TLS for a client or a server.

    Both ends show a certificate, and only the site's own authorities are trusted.
    """
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED

    node = settings.node
    certificate = settings.path(node.tls_certificate or Path())
    key = settings.path(node.tls_key or Path())
    authorities = settings.path(node.tls_ca or Path())
    try:
        context.load_cert_chain(certificate, key, password="")
        context.load_verify_locations(authorities)
    except OSError as error:
        raise ContourNodeError(
            f"Cannot use {certificate}, {key} and {authorities}: {error}"
        ) from error
    return context


class Server(ThreadedAssociationServer):
    """A server in which a connection that is not yet admitted can hold up no other.

    `on_tls_refusal` is told the host and the reason when a TLS handshake fails.
    """

    request_queue_size = 128
    daemon_threads = True

    def __init__(
        self,
        *arguments: Any,
        on_tls_refusal: Callable[[str, str], None],
        **options: Any,
    ) -> None:
        self._on_tls_refusal = on_tls_refusal
        self._waiting: list[socket.socket] = []  # not yet admitted, oldest first
        self._lock = threading.Lock()
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and leave any TLS handshake to its own thread.

        pynetdicom shakes hands here, in the one thread that accepts connections, so a
        silent client would keep all others out.
        """
        connection, address = TCPServer.get_request(self)
        idle_seconds = self.ae.network_timeout or 0
        connection.settimeout(min(NEGOTIATION_SECONDS, idle_seconds))
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(
                connection,
                server_side=True,
                do_handshake_on_connect=False,
            )
        self._add_waiting(connection)
        return connection, address

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """Hand a connection to pynetdicom only once the peer has sent something.

        pynetdicom polls each connection that it has, so silent ones would use CPU.
        """
        try:
            _wait_for_peer(request)
        except OSError as error:
            has_hung_up = isinstance(error, ssl.SSLEOFError)
            if isinstance(error, ssl.SSLError) and not has_hung_up:
                host = client_address[0]
                self._on_tls_refusal(host, error.reason)
            request.close()
            return
        super().process_request_thread(request, client_address)

    def admit(self, association: Association) -> None:
        """Give a connection its full timeout, and never drop it for a newer one."""
        transport = association.dul.socket
        connection = transport.socket if transport else None
        if connection is None:
            return
        connection.settimeout(association.network_timeout)
        with self._lock:
            if connection in self._waiting:
                self._waiting.remove(connection)

    def shutdown(self) -> None:
        """Stop accepting connections.

        pynetdicom's method also takes the server off the entity's list. That would
        fail, since a server is on the list only if the entity has started it.
        """
        BaseServer.shutdown(self)
        self.server_close()

    def _add_waiting(self, connection: socket.socket) -> None:
        """If too many connections are waiting, the oldest one is dropped."""
        with self._lock:
            self._waiting.append(connection)
            self._waiting = [waiting for waiting in self._waiting if _is_open(waiting)]
            if len(self._waiting) <= MAX_WAITING:
                return
            oldest = self._waiting.pop(0)
            # SSLSocket's own method would discard TLS state that a thread is using.
            with suppress(OSError):
                socket.socket.shutdown(oldest, socket.SHUT_RDWR)


def _is_open(connection: socket.socket) -> bool:
    return connection.fileno() >= 0


def _wait_for_peer(connection: socket.socket) -> None:
    """Wait for the TLS handshake, or else for the first byte, which is left unread."""
    if isinstance(connection, ssl.SSLSocket):
        connection.do_handshake()
        return
    first_byte = connection.recv(1, socket.MSG_PEEK)
    if not first_byte:  # the peer has hung up
        raise ConnectionError
