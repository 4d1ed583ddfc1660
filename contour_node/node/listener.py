"""The role that takes images in, and decides when a series is complete."""

import logging
import ssl
import threading
from pathlib import Path
from typing import cast

from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from contour_node.config.routing import Candidate, choose_route
from contour_node.config.settings import Settings
from contour_node.errors import ContourNodeError, HoldError
from contour_node.imaging.image import Image, holding_on_damage
from contour_node.node import admission
from contour_node.node.alerts import tend_alerts
from contour_node.node.connection import MAX_ASSOCIATIONS, tune_connection
from contour_node.node.reception import OUT_OF_RESOURCES, Incoming, Peer, Reception
from contour_node.node.role import ALERT_SECONDS, HEARTBEAT_SECONDS, POLL_SECONDS, Role
from contour_node.node.transport import Server, make_entity, tls_context
from contour_node.store.intake import Assignment, Intake, Refusal
from contour_node.store.retention import delete_old_images
from contour_node.store.schema import SeriesRow
from contour_node.store.states import State
from contour_node.store.store import Store

_GRACE_SECONDS = 20  # for open associations to finish when the listener is told to stop
_RETENTION_SECONDS = 30
_log = logging.getLogger(__name__)


class Listener(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        node = settings.node
        self.intake = Intake(store, owner, node.quiet_seconds)
        self._receptions: dict[Association, Reception] = {}
        entity = make_entity(node.ae_title, node.idle_seconds)
        entity.add_supported_context(Verification)
        try:
            server = entity.make_server(
                (node.bind, node.port),
                ssl_context=tls_context(settings, ssl.PROTOCOL_TLS_SERVER) if node.tls else None,
                server_class=Server,
                on_tls_refusal=lambda host, why: store.record(
                    "refused", peer=host, reason=f"TLS: {why}"
                ),
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, tune_connection),
                    (evt.EVT_REQUESTED, self._on_request),
                    (evt.EVT_C_STORE, self._on_store),
                    (evt.EVT_ACSE_RECV, self._on_acse),
                    (evt.EVT_ABORTED, lambda event: self._close(event.assoc)),
                ],
            )
        except OSError as error:
            where = f"{node.bind}:{node.port}"
            raise ContourNodeError(f"Cannot listen on {where}: {error.strerror}.") from error
        self.server = cast("Server", server)
        self.intake.recover()
        self.every(POLL_SECONDS, self.settle)
        self.every(HEARTBEAT_SECONDS, self._tend_feeds)
        self.every(
            _RETENTION_SECONDS, lambda: delete_old_images(store, self.settings.node.keep_days)
        )
        self.every(ALERT_SECONDS, lambda: tend_alerts(store, self.settings))

    def work(self) -> None:
        threading.Thread(target=self.server.serve_forever, args=(POLL_SECONDS,)).start()
        titles = ", ".join(sorted(self.settings.called_titles))
        _log.info("Listening on %s:%s as %s", *self.server.server_address[:2], titles)
        self.stopping.wait()
        self.server.shutdown()
        deadline = self.store.clock() + _GRACE_SECONDS
        for association in self.server.active_associations:
            if association.is_established:
                association.join(max(deadline - self.store.clock(), 0))
            association.abort()
        for association in list(self._receptions):
            self._close(association)

    def use(self, settings: Settings) -> None:
        super().use(settings)
        self.intake.quiet_seconds = settings.node.quiet_seconds
        self.server.ae.network_timeout = settings.node.idle_seconds

    def settle(self) -> None:
        self.intake.settle(self._route)

    def _on_request(self, event: evt.Event) -> None:
        """An exception here would let the peer in, so only a peer with a reception may store."""
        association, request = event.assoc, event.assoc.requestor.primitive
        if request is None:
            return
        peer = Peer(
            request.calling_ae_title, request.called_ae_title, association.requestor.address
        )
        objection = admission.objection(self.settings, peer.calling_ae, peer.called_ae, peer.host)
        if not objection and len(self._receptions) >= MAX_ASSOCIATIONS:
            objection = admission.TOO_BUSY, f"{MAX_ASSOCIATIONS} associations are open already."
        if objection:
            codes, reason = objection
            self.store.record("refused", peer=peer, called_ae=peer.called_ae, reason=reason)
            association.acse.send_reject(*codes)
            association.kill()
            return
        self.server.admit(association)
        proposed = request.presentation_context_definition_list
        association.acceptor.supported_contexts = admission.contexts_for(proposed)
        self._receptions[association] = Reception(self.store, self.intake, peer, self.settings.node)

    def _on_store(self, event: evt.Event) -> int:
        reception, request = self._receptions.get(event.assoc), event.request
        if reception is None or not isinstance(request, C_STORE) or request.DataSet is None:
            return OUT_OF_RESOURCES
        sop_class, uid = (
            UID(request.AffectedSOPClassUID or ""),
            UID(request.AffectedSOPInstanceUID or ""),
        )
        return reception.take(
            Incoming(sop_class, uid, event.context.transfer_syntax, request.DataSet)
        )

    def _on_acse(self, event: evt.Event) -> None:
        """A release is recorded before it is confirmed, so a sender that saw it need not resend."""
        if isinstance(getattr(event, "primitive", None), A_RELEASE):
            self._close(event.assoc, was_released=True)

    def _close(self, association: Association, was_released: bool = False) -> None:
        if reception := self._receptions.pop(association, None):
            reception.close(was_released)

    def _tend_feeds(self) -> None:
        for association in list(self._receptions):
            if not association.is_alive():  # it ended without an event
                self._close(association)
        receptions = list(self._receptions.values())
        self.intake.keep_alive([feed for each in receptions for feed in each.feed_ids])
        self.intake.break_abandoned_feeds()

    def _route(self, series: SeriesRow, paths: list[Path]) -> Assignment | Refusal | None:
        try:
            with holding_on_damage("The series cannot be routed"):
                slices = (image for image in map(Image.read, paths) if not image.is_localizer)
                image = next(slices, None) or Image.read(paths[0])
                candidate = Candidate(series.called_ae, series.calling_ae, image)
                route = choose_route(self.settings.routes, candidate)
        except HoldError as error:
            return Refusal(State.HELD, str(error))
        if isinstance(route, str):
            return Refusal(State.IGNORED, route)
        source = admission.source_for(self.settings, series.calling_ae, series.host)
        if source and source.query_port and not series.is_complete:
            return None  # an archive that forwards as it receives does not know the count yet
        keys = route.keys
        return Assignment(route.name, keys.template, list(keys.destinations), keys.priority)
