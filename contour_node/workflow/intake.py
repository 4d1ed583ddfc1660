"""The queue as an association sees it: transfers begin, bring images and end, well or badly."""

import threading
from dataclasses import asdict
from functools import partial
from typing import Any
from weakref import WeakSet

from sqlalchemy import func, select, update
from sqlalchemy.exc import IntegrityError

from contour_node.store.schema import SeriesRow, TransferRow
from contour_node.store.states import Phase, Sign
from contour_node.store.store import LEASE_SECONDS, Store, Transaction
from contour_node.workflow import completeness, jobs, phases, strays
from contour_node.workflow.backlog import Backlog
from contour_node.workflow.stock import take_stock
from contour_node.workflow.transfers import Arrival, Lost, Peer, Stored, Transfer

_FORGOTTEN = (
    "A listener ended while the queue could not be written, so the images that it refused are not "
    "on record. Series that were under way are held: send them again."
)


class Intake:
    def __init__(self, store: Store, owner: str, quiet_seconds: float) -> None:
        self.store = store
        self.quiet_seconds = quiet_seconds
        self.backlog = Backlog(store, owner)
        self._owner = owner
        # A transfer stays alive for as long as its association or the backlog holds on to it.
        self._open: WeakSet[Transfer] = WeakSet()
        self._lock = threading.Lock()

    def begin(self, transfer: Transfer) -> None:
        """No image may be stored until the transfer has a `row_id`."""
        if not transfer.is_in_backlog:
            transfer.is_in_backlog = not self.backlog.write(
                partial(self._begin, transfer)
            )

    def end(self, transfer: Transfer) -> None:
        self.backlog.write(partial(self._end, transfer))

    def report_stray(self, peer: Peer, lost: Lost) -> None:
        """For a loss that the association cannot lay to one of its own transfers."""
        self.backlog.write(partial(self._report_stray, peer, lost))

    def record(self, event: str, **details: Any) -> None:
        self.backlog.write(partial(self.store.record, event, **details))

    def keep_alive(self) -> None:
        if row_ids := self._open_row_ids():
            with self.store.writing() as transaction:
                mine = update(TransferRow).where(TransferRow.id.in_(row_ids))
                transaction.session.execute(mine.values(alive_at=transaction.now))

    def recover(self) -> None:
        """At start-up. Nothing could arrive while the listener was down, so waits begin again."""
        self.end_abandoned_transfers(also_own=True)
        with self.store.reading() as session:
            known = set(session.scalars(select(SeriesRow.key)))
        for orphan in self.store.spool.arrivals_except(known):
            arrival = Arrival(**orphan)
            files = [Stored(path.name) for path in self.store.spool.images(arrival.key)]
            self._end(Transfer(arrival, files, [Lost(Sign.INTERRUPTED)]))
        with self.store.writing() as transaction:
            waiting = select(SeriesRow).where(SeriesRow.due_at >= 0).with_for_update()
            for series in transaction.session.scalars(waiting):
                phases.begin_quiet_period(series, transaction.now, series.wait_seconds)

    def end_abandoned_transfers(self, also_own: bool = False) -> None:
        """Those of a listener that has died, recorded or not."""
        for peer in self.backlog.left_by_the_dead(also_own):
            with self.store.writing() as transaction:
                strays.blame_waiting_series(transaction, peer, Lost(Sign.INTERRUPTED))
                if peer is None:
                    transaction.alert(_FORGOTTEN)
        is_abandoned = (
            func.abs(TransferRow.alive_at - self.store.clock.steady()) > LEASE_SECONDS
        )
        if also_own:
            is_abandoned |= TransferRow.owner == self._owner
        abandoned = select(TransferRow).where(
            is_abandoned, TransferRow.id.not_in(self._open_row_ids())
        )
        with self.store.reading() as session:
            rows = session.scalars(abandoned.order_by(TransferRow.id)).all()
        for row in rows:
            with self.store.writing() as transaction:
                series = transaction.lock_series(row.series_id)
                if any(each.id == row.id for each in series.transfers):
                    remains = self._remains_of(row, series)
                    take_stock(transaction, series, remains, self.quiet_seconds)
                    if not series.transfers:
                        self.store.spool.drop_unfinished(series.key)

    def _open_row_ids(self) -> list[int]:
        with self._lock:
            return [transfer.row_id for transfer in self._open if transfer.row_id]

    def _begin(self, transfer: Transfer) -> None:
        with transfer.lock:
            if transfer.row_id is None:
                try:
                    self._add_transfer(transfer)
                except IntegrityError:  # another listener has just added the series
                    self._add_transfer(transfer)

    def _add_transfer(self, transfer: Transfer) -> None:
        arrival = transfer.arrival
        self.store.spool.note_arrival(arrival.key, asdict(arrival))
        with self.store.writing() as transaction:
            series = _series_for(transaction, arrival)
            completeness.reopen(transaction, series)
            series.is_released = False
            row = TransferRow(
                revision=series.revision,
                patient_id=arrival.patient_id,
                owner=self._owner,
                began_at=transaction.now,
                alive_at=transaction.now,
            )
            series.transfers.append(row)
        transfer.series_id = series.id
        transfer.revision = row.revision
        transfer.row_id = row.id
        with self._lock:
            self._open.add(transfer)

    def _end(self, transfer: Transfer) -> None:
        self._begin(transfer)
        with self.store.writing() as transaction:
            series = transaction.lock_series(transfer.series_id)
            take_stock(transaction, series, transfer, self.quiet_seconds)

    def _report_stray(self, peer: Peer, lost: Lost) -> None:
        with self.store.writing() as transaction:
            strays.blame_waiting_series(transaction, peer, lost)
            if lost.image_keys:
                seconds = self.quiet_seconds * completeness.LONG_WAIT_FACTOR
                strays.remember(transaction, peer, lost, seconds)

    def _remains_of(self, row: TransferRow, series: SeriesRow) -> Transfer:
        """A dead listener may have acknowledged any file that the queue does not know."""
        known = {image.file for image in series.images}
        files = [path.name for path in self.store.spool.images(series.key)]
        arrival = Arrival(
            series.uid,
            series.called_ae,
            series.calling_ae,
            series.host,
            row.patient_id,
            series.modality,
            series.study_uid,
        )
        stored = [Stored(name) for name in files if name not in known]
        lost = [Lost(Sign.INTERRUPTED)]
        return Transfer(arrival, stored, lost, row_id=row.id, revision=row.revision)


def _series_for(transaction: Transaction, arrival: Arrival) -> SeriesRow:
    known = select(SeriesRow).filter_by(key=arrival.key).with_for_update()
    series = transaction.session.scalar(known)
    if series is None:
        series = SeriesRow(
            key=arrival.key,
            uid=arrival.series_uid,
            study_uid=arrival.study_uid,
            modality=arrival.modality,
            called_ae=arrival.called_ae,
            phase=Phase.ARRIVING,
        )
        transaction.session.add(series)
    jobs.require_job(transaction, series, arrival.patient_id)
    series.calling_ae = arrival.calling_ae
    series.host = arrival.host
    if (
        arrival.count_source
    ):  # an image from elsewhere does not excuse this source's count
        series.count_source = arrival.count_source
        series.count_host = arrival.host
    return series
