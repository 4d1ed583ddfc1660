"""The series of one association, and which of them each fault may have cost an image.

Senders go through a batch series by series, so a fault belongs to the series that was under way.
Once a sender is seen to go back and forth, it may belong to any of them.
"""

from contour_node.store.spool import key_in
from contour_node.store.states import Sign
from contour_node.workflow.backlog import Expected
from contour_node.workflow.intake import Intake
from contour_node.workflow.transfers import Arrival, Lost, Peer, Stored, Transfer

MAX_LOSSES = 20_000  # for one transfer; it is held in any case


class Batch:
    def __init__(self, intake: Intake, peer: Peer, expected: Expected | None) -> None:
        self._intake = intake
        self._peer = peer
        self._transfers: dict[
            str, Transfer
        ] = {}  # by series UID; the one under way is last
        self._last_image_at: dict[str, float] = {}
        self._is_interleaved = False
        self._stray: Lost | None = (
            None  # it may be the first image of the series that comes next
        )
        self._expected = expected  # until its first image
        self._last_request_at = 0.0

    def note_request(self) -> None:
        self._last_request_at = self._intake.store.clock.steady()
        if self._expected:
            self._expected.is_silent = False

    def note_echo(self) -> None:
        self.note_request()
        if self._expected:
            self._expected.has_echoed = True

    def transfer_for(self, arrival: Arrival) -> Transfer:
        """For the next image. It has no `row_id` for as long as the queue cannot be written."""
        uid = arrival.series_uid
        if uid in self._transfers and uid != next(reversed(self._transfers)):
            self._is_interleaved = True
        transfer = self._transfers.pop(uid, None) or Transfer(arrival)
        self._transfers[uid] = transfer
        self._last_image_at[uid] = self._last_request_at
        if self._stray and _may_have_lost(transfer, self._stray):
            self.lose(transfer, self._stray)
        self._stray = None
        if transfer.row_id is None:
            self._intake.begin(transfer)
        self._begun()
        return transfer

    def gain(self, transfer: Transfer, image: Stored) -> None:
        transfer.stored.append(image)
        key = key_in(image.file)
        for each in self._transfers.values():
            each.lost = [lost for lost in each.lost if key not in lost.image_keys]

    def lose(self, transfer: Transfer, lost: Lost) -> None:
        if len(transfer.lost) < MAX_LOSSES and lost not in transfer.lost[-1:]:
            transfer.lost.append(lost)

    def lose_stray(self, lost: Lost) -> None:
        """An image whose series could not be read."""
        suspects = [
            each for each in self._transfers.values() if _may_have_lost(each, lost)
        ]
        for transfer in suspects if self._is_interleaved else suspects[-1:]:
            self.lose(transfer, lost)
        if not suspects:
            self._intake.report_stray(self._peer, lost)
        self._stray = lost
        self._begun()

    def note_other_object(self, series_uid: str, patient_id: str) -> None:
        """An object that is not kept still counts when the identities of a series are compared."""
        transfer = self._transfers.get(series_uid)
        if transfer and patient_id and patient_id != transfer.arrival.patient_id:
            self.lose(transfer, Lost(Sign.OTHER_PATIENT))

    def end_finished_transfers(self, idle_seconds: float) -> None:
        """A router may keep its association open for ever, with C-ECHO or with other series.

        A sender that has only fallen silent is not finished: it is aborted in the end.
        """
        for uid, last_image_at in list(self._last_image_at.items()):
            if self._last_request_at - last_image_at > idle_seconds:
                del self._last_image_at[uid]
                self._intake.end(self._transfers.pop(uid))

    def break_off(self) -> None:
        """The association has ended without a release."""
        transfers = list(self._transfers.values())
        for transfer in transfers:
            if any(lost.sign == Sign.INTERRUPTED for lost in transfer.lost):
                continue  # it is known which image was cut off
            if self._is_interleaved or transfer is transfers[-1]:
                self.lose(transfer, Lost(Sign.INTERRUPTED))
            else:
                transfer.is_before_abort = True
        if self._expected and not self._expected.has_echoed:
            self._intake.report_stray(self._peer, Lost(Sign.INTERRUPTED))

    def close(self) -> None:
        for transfer in self._transfers.values():
            self._intake.end(transfer)
        self._transfers.clear()
        self._last_image_at.clear()
        self._begun()

    def _begun(self) -> None:
        """From here on, the queue or the backlog knows what a crash would have cost."""
        if self._expected:
            self._intake.backlog.stop_expecting(self._expected)
            self._expected = None


def _may_have_lost(transfer: Transfer, lost: Lost) -> bool:
    return lost.may_belong_to(transfer.arrival.patient_id, transfer.arrival.study_uid)
