"""The role that takes images in, and decides when a series is complete."""

import logging
import ssl
import threading
import time
from io import BytesIO
from typing import cast

from pydicom import Dataset
from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from contour_node.config.settings import Settings
from contour_node.dicom.content import digests_in_own_process
from contour_node.errors import ContourNodeError
from contour_node.network.dimse import admission
from contour_node.network.dimse.connection import MAX_ASSOCIATIONS, tune_connection
from contour_node.network.dimse.incoming import Incoming
from contour_node.network.dimse.reception import OUT_OF_RESOURCES, SUCCESS, Reception
from contour_node.network.dimse.transport import Server, make_entity, tls_context
from contour_node.service.alerts import Alerter
from contour_node.service.role import (
    ALERT_SECONDS,
    HEARTBEAT_SECONDS,
    POLL_SECONDS,
    Role,
)
from contour_node.store.states import Sign
from contour_node.store.store import Store
from contour_node.workflow.intake import Intake
from contour_node.workflow.retention import delete_old_images
from contour_node.workflow.settling import Settling
from contour_node.workflow.transfers import Lost, Peer

_GRACE_SECONDS = 20  # for open associations to finish when the listener is told to stop
_RETENTION_SECONDS = 30
_MAX_COMMENT_LENGTH = 64
_log = logging.getLogger(__name__)


class Listener(Role):
    def __init__(self, settings: Settings, store: Store, owner: str) -> None:
        super().__init__(settings, store)
        self.intake = Intake(store, owner, settings.node.quiet_seconds)
        self.settling = Settling(store, self.intake.backlog, digests_in_own_process)
        self._receptions: dict[Association, Reception] = {}
        self.intake.recover()
        self.server = self._make_server()
        alerter = Alerter(store)
        self.every(POLL_SECONDS, lambda: self.settling.compare(self.settings))
        self.every(POLL_SECONDS, lambda: self.settling.settle(self.settings))
        self.every(HEARTBEAT_SECONDS, self.tend_transfers)
        self.every(
            _RETENTION_SECONDS,
            lambda: delete_old_images(store, self.settings.node.keep_days),
        )
        self.every(ALERT_SECONDS, lambda: alerter.tend(self.settings))

    def work(self) -> None:
        threading.Thread(target=self.server.serve_forever, args=(POLL_SECONDS,)).start()
        titles = ", ".join(sorted(self.settings.called_titles))
        _log.info("Listening on %s:%s as %s", *self.server.server_address[:2], titles)
        self.stopping.wait()
        self.server.shutdown()
        deadline = time.monotonic() + _GRACE_SECONDS
        for association in self.server.active_associations:
            if association.is_established:
                association.join(max(deadline - time.monotonic(), 0))
            association.abort()
        for association in list(self._receptions):
            self._close(association)

    def use(self, settings: Settings) -> None:
        super().use(settings)
        self.intake.quiet_seconds = settings.node.quiet_seconds
        self.server.ae.network_timeout = settings.node.idle_seconds

    def tend_transfers(self) -> None:
        for association, reception in list(self._receptions.items()):
            if association.is_alive():
                reception.end_finished_transfers()
            else:  # it ended without an event
                self._close(association)
        self.intake.keep_alive()
        self.intake.end_abandoned_transfers()

    def _make_server(self) -> Server:
        settings, node = self.settings, self.settings.node
        entity = make_entity(node.ae_title, node.idle_seconds)
        entity.add_supported_context(Verification)
        try:
            server = entity.make_server(
                (node.bind, node.port),
                ssl_context=tls_context(settings, ssl.PROTOCOL_TLS_SERVER)
                if node.tls
                else None,
                server_class=Server,
                on_tls_refusal=lambda host, why: self.store.record(
                    "refused", peer=host, reason=f"TLS: {why}"
                ),
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, tune_connection),
                    (evt.EVT_REQUESTED, self._on_request),
                    (evt.EVT_C_ECHO, self._on_echo),
                    (evt.EVT_C_STORE, self._on_store),
                    (evt.EVT_ACSE_RECV, self._on_acse),
                    (evt.EVT_ABORTED, lambda event: self._close(event.assoc)),
                ],
            )
        except OSError as error:
            where = f"{node.bind}:{node.port}"
            raise ContourNodeError(
                f"Cannot listen on {where}: {error.strerror}."
            ) from error
        return cast("Server", server)

    def _on_request(self, event: evt.Event) -> None:
        """An exception here would let the peer in, so only a peer with a reception may store."""
        association, request = event.assoc, event.assoc.requestor.primitive
        if request is None:
            return
        settings, proposed = self.settings, request.presentation_context_definition_list
        host = association.requestor.address
        peer = Peer(request.calling_ae_title, request.called_ae_title.upper(), host)
        offers_images = admission.offers_images(proposed)
        # The source is looked up once, here, since a name may fail to resolve later.
        source = admission.source_for(settings, peer.calling_ae, peer.host)
        objection = admission.objection(settings, peer, source)
        if not objection and len(self._receptions) >= MAX_ASSOCIATIONS:
            objection = (
                admission.TOO_BUSY,
                f"{MAX_ASSOCIATIONS} associations are open already.",
            )
        if objection:
            codes, reason = objection
            self._note_refusal(peer, reason, offers_images)
            association.acse.send_reject(*codes)
            association.kill()
            return
        if admission.offers_undecodable_images(proposed):
            self._note_refusal(
                peer, "It offers images in no syntax that can be decoded.", True
            )
        self.server.admit(association)
        association.acceptor.supported_contexts = admission.contexts_for(proposed)
        count_source = source if source and settings.sources[source].query_port else ""
        expected = None
        if offers_images:
            expected = self.intake.backlog.expect(
                peer, lambda: bool(association.dimse.message)
            )
        reception = Reception(self.intake, peer, settings.node, expected, count_source)
        self._receptions[association] = reception

    def _note_refusal(self, peer: Peer, reason: str, costs_images: bool) -> None:
        if costs_images:
            self.intake.report_stray(peer, Lost(Sign.INTERRUPTED))
        self.intake.record(
            "refused", peer=peer, called_ae=peer.called_ae, reason=reason
        )

    def _on_echo(self, event: evt.Event) -> int:
        if reception := self._receptions.get(event.assoc):
            reception.take_echo()
        return SUCCESS

    def _on_store(self, event: evt.Event) -> int | Dataset:
        reception, request = self._receptions.get(event.assoc), event.request
        if reception is None or not isinstance(request, C_STORE):
            return OUT_OF_RESOURCES
        reply = reception.take(
            Incoming(
                UID(request.AffectedSOPClassUID or ""),
                UID(request.AffectedSOPInstanceUID or ""),
                event.context.transfer_syntax,
                request.DataSet or BytesIO(),
            )
        )
        if reply.status == SUCCESS:
            return SUCCESS
        refusal = Dataset()
        refusal.Status = reply.status
        refusal.ErrorComment = reply.comment[:_MAX_COMMENT_LENGTH]
        return refusal

    def _on_acse(self, event: evt.Event) -> None:
        """A release is recorded before it is confirmed, so a sender that saw it need not resend."""
        if isinstance(getattr(event, "primitive", None), A_RELEASE):
            self._close(event.assoc, has_ended_well=True)

    def _close(self, association: Association, has_ended_well: bool = False) -> None:
        if reception := self._receptions.pop(association, None):
            reception.close(has_ended_well, _cut_off_object(association))


def _cut_off_object(association: Association) -> Incoming | None:
    """What has come of a C-STORE request that has not come to its end."""
    message = association.dimse.message
    if not isinstance(message, C_STORE_RQ):
        return None
    contexts = {each.context_id: each for each in association.accepted_contexts}
    context = contexts.get(message.context_id)
    return Incoming(
        UID(message.command_set.get("AffectedSOPClassUID") or ""),
        UID(message.command_set.get("AffectedSOPInstanceUID") or ""),
        context.transfer_syntax[0] if context else ImplicitVRLittleEndian,
        BytesIO(message.data_set.getvalue() if message.data_set else b""),
    )
