"""A stand-in for a planning system, which keeps what it is sent."""

import socket

from pynetdicom import ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from contour_node.network.dimse.transport import make_entity

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class StandIn:
    def __init__(
        self, port: int = 0, syntaxes: list[str] = ALL_TRANSFER_SYNTAXES[:2]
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
        self.port, self.close = int(server.server_address[1]), entity.shutdown

    def on_store(self, event: evt.Event) -> int:
        self.received.append(event.encoded_dataset())
        return 0x0000
