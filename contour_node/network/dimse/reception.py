"""What one association brings: images into the spool, other objects into the audit trail."""

import logging
import shutil
import threading
from collections import Counter
from dataclasses import dataclass

from pydicom.uid import RTStructureSetStorage

from contour_node.config.sections import NodeKeys
from contour_node.core.limits import MAX_SLICES
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.files import Blanks
from contour_node.network.dimse.incoming import Identity, Incoming
from contour_node.store.spool import image_key, key_in
from contour_node.store.states import Sign
from contour_node.workflow.backlog import Expected
from contour_node.workflow.batch import Batch
from contour_node.workflow.intake import Intake
from contour_node.workflow.transfers import Arrival, Lost, Peer, Stored, Transfer

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
MAX_IMAGES = (
    4 * MAX_SLICES
)  # a 4D series gets in, so that it is held with its real reason

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    status: int
    comment: str = ""


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.reply = Reply(status, reason)


class Reception:
    """`count_source` names the peer's source section, if that answers C-FIND.

    `expected` is None for an association that proposes no images.
    """

    def __init__(
        self,
        intake: Intake,
        peer: Peer,
        node: NodeKeys,
        expected: Expected | None,
        count_source: str = "",
    ) -> None:
        self._intake = intake
        self._spool = intake.store.spool
        self._peer = peer
        self._node = node
        self._count_source = count_source
        self._is_feedback = peer.called_ae == (node.feedback_ae or "").upper()
        self._batch = Batch(intake, peer, expected)
        self._blanks = Blanks()
        self._keys_by_series: dict[str, set[str]] = {}
        self._discarded: Counter[tuple[str, str, str]] = Counter()
        self._refused: Counter[str] = Counter()
        self._is_closed = False
        self._lock = threading.Lock()

    def take(self, incoming: Incoming) -> Reply:
        """Success for an image means that it is safely on disk."""
        with self._lock:
            if self._is_closed:
                return Reply(OUT_OF_RESOURCES, "The association has ended.")
            self._batch.note_request()
            identity = incoming.identify()
            try:
                self._take(incoming, identity)
            except _RefusedError as error:
                reply = error.reply
            except Exception as error:
                _log.exception("Cannot store an object from %s", self._peer)
                cause = getattr(error, "strerror", None) or type(error).__name__
                reply = Reply(
                    OUT_OF_RESOURCES, f"The image could not be stored: {cause}."
                )
            else:
                return Reply(SUCCESS)
            self._refused[reply.comment] += 1
            self._lose(incoming, identity, Sign.REFUSED)
            return reply

    def take_echo(self) -> None:
        with self._lock:
            self._batch.note_echo()

    def end_finished_transfers(self) -> None:
        # An image that is being stored shows that the sender is busy, and must not be waited for.
        if self._lock.acquire(blocking=False):
            try:
                self._blanks.discard()  # the folder of a finished series may be tidied
                self._batch.end_finished_transfers(self._node.idle_seconds)
            finally:
                self._lock.release()

    def close(self, has_ended_well: bool, cut_off: Incoming | None = None) -> None:
        """`cut_off` is what had come of an object when the association ended."""
        with self._lock:
            self._is_closed = True
            self._blanks.discard()
            if cut_off:
                self._lose(cut_off, cut_off.identify(), Sign.INTERRUPTED)
            for patient_id, series_uid, _ in self._discarded:
                self._batch.note_other_object(series_uid, patient_id)
            if not has_ended_well:
                self._batch.break_off()
            self._batch.close()
            self._audit_what_was_not_kept()

    def _take(self, incoming: Incoming, identity: Identity) -> None:
        if incoming.is_image and not self._is_feedback:
            self._keep(incoming, identity)
        elif self._is_feedback and incoming.sop_class == RTStructureSetStorage:
            self._require_room(incoming)
            self._spool.add_feedback(incoming.as_file())
        else:
            self._discarded[
                identity.patient_id, identity.series_uid, incoming.sop_class.name
            ] += 1

    def _keep(self, incoming: Incoming, identity: Identity) -> None:
        _require_sound(incoming, identity)
        transfer = self._transfer_for(incoming, identity)
        self._require_room(incoming)
        if transfer.row_id is None:
            raise _RefusedError(
                OUT_OF_RESOURCES, "The queue cannot be written just now."
            )
        key = transfer.arrival.key
        if key not in self._keys_by_series:
            self._keys_by_series[key] = set(map(key_in, self._spool.image_names(key)))
        known = self._keys_by_series[key]
        if len(known) >= MAX_IMAGES and image_key(incoming.uid) not in known:
            raise _RefusedError(
                OUT_OF_RESOURCES, f"The series has more than {MAX_IMAGES} images."
            )
        name = self._spool.add_image(
            key, incoming.uid, incoming.as_file(), self._blanks
        )
        known.add(key_in(name))
        self._batch.gain(transfer, Stored(name, identity.number))

    def _transfer_for(self, incoming: Incoming, identity: Identity) -> Transfer:
        arrival = Arrival(
            series_uid=identity.series_uid,
            called_ae=self._peer.called_ae,
            calling_ae=self._peer.calling_ae,
            host=self._peer.host,
            patient_id=identity.patient_id,
            modality=MODALITY_OF_CLASS[incoming.sop_class],
            study_uid=identity.study_uid,
            count_source=self._count_source,
        )
        return self._batch.transfer_for(arrival)

    def _lose(self, incoming: Incoming, identity: Identity, sign: Sign) -> None:
        if self._is_feedback or not incoming.is_image:
            return
        uids = dict.fromkeys(filter(None, (incoming.uid, identity.uid)))
        keys = tuple(map(image_key, uids))
        if identity.series_uid:
            self._batch.lose(self._transfer_for(incoming, identity), Lost(sign, keys))
        else:
            stray = Lost(
                Sign.UNREADABLE if sign == Sign.REFUSED else sign,
                keys,
                is_suspected=True,
                patient_id=identity.patient_id,
                study_uid=identity.study_uid,
            )
            self._batch.lose_stray(stray)

    def _require_room(self, incoming: Incoming) -> None:
        free_bytes = shutil.disk_usage(self._spool.root).free
        if free_bytes - incoming.data.getbuffer().nbytes < self._node.min_free_gb * 1e9:
            raise _RefusedError(OUT_OF_RESOURCES, "The disk is nearly full.")

    def _audit_what_was_not_kept(self) -> None:
        wanted = "a structure set" if self._is_feedback else "CT or MR"
        for (patient_id, series_uid, kind), count in self._discarded.items():
            about = {
                "patient_id": patient_id,
                "series_uid": series_uid,
                "peer": self._peer,
            }
            reason = f"{kind} is not {wanted}."
            self._intake.record("discarded", **about, instances=count, reason=reason)
        for reason, count in self._refused.most_common(10):
            self._intake.record(
                "refused", peer=self._peer, instances=count, reason=reason
            )


def _require_sound(incoming: Incoming, identity: Identity) -> None:
    if identity.is_damaged:
        raise _RefusedError(CANNOT_UNDERSTAND, "The data set cannot be read.")
    if (identity.sop_class, identity.uid) != (incoming.sop_class, incoming.uid):
        raise _RefusedError(
            CANNOT_UNDERSTAND, "The data set's SOP UIDs differ from the command's."
        )
    if not identity.series_uid:
        raise _RefusedError(
            CANNOT_UNDERSTAND, "The image has no valid SeriesInstanceUID."
        )
