"""A stand-in for a planning system, for the demo and for tests."""

import socket

from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from contour_node.network.dimse.statuses import SUCCESS
from contour_node.network.dimse.transport import make_entity

LOOPBACK = "127.0.0.1"
_ANY_FREE_PORT = 0
_UNCOMPRESSED_SYNTAXES: list[str] = [ImplicitVRLittleEndian, ExplicitVRLittleEndian]


def free_port() -> int:
    with socket.create_server((LOOPBACK, _ANY_FREE_PORT)) as probe:
        _host, port = probe.getsockname()
        return int(port)


class StandIn:
    """Listens on loopback until it is closed, and keeps each file in `received`."""

    def __init__(
        self,
        port: int = _ANY_FREE_PORT,
        syntaxes: list[str] = _UNCOMPRESSED_SYNTAXES,
    ) -> None:
        self.received: list[bytes] = []

        entity = make_entity("TPS")
        entity.add_supported_context(Verification)
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(str(context.abstract_syntax), syntaxes)

        server = entity.start_server(
            (LOOPBACK, port),
            block=False,
            evt_handlers=[(evt.EVT_C_STORE, self.on_store)],
        )
        assert server is not None
        self.port = int(server.server_address[1])
        self.close = entity.shutdown

    def on_store(self, event: evt.Event) -> int:
        self.received.append(event.encoded_dataset())
        return SUCCESS
