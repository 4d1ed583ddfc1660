"""Losses whose series is not known, and the series that they may have cost an image."""

from collections.abc import Collection
from dataclasses import asdict

from sqlalchemy import delete, select

from contour_node.store.schema import Job, Loss, SeriesRow, StrayLoss, TransferRow
from contour_node.store.states import Sign, State
from contour_node.store.store import Transaction
from contour_node.workflow import completeness
from contour_node.workflow.transfers import Arrival, Lost, Peer

_UNSENT = (State.RECEIVING, State.QUEUED, State.RUNNING, State.SENDING)


def blame_waiting_series(
    transaction: Transaction, peer: Peer | None, lost: Lost
) -> None:
    """Those of this peer that are not yet complete. With no peer, all whose result is unsent."""
    with_open_transfer = select(TransferRow.series_id)
    with_deadline = select(SeriesRow.id).where(SeriesRow.due_at >= 0)
    if peer:
        waiting = with_open_transfer.union(with_deadline)
        suspects = (
            select(SeriesRow).where(SeriesRow.id.in_(waiting)).filter_by(**asdict(peer))
        )
    else:
        unsent = select(Job.series_id).where(Job.state.in_(_UNSENT))
        on_hold = select(Loss.series_id)  # a transfer could lift their holds
        suspects = select(SeriesRow).where(
            SeriesRow.id.in_(unsent.union(with_deadline, on_hold))
        )
    for series in transaction.session.scalars(
        suspects.order_by(SeriesRow.id).with_for_update()
    ):
        if lost.may_belong_to(series.job.patient_id, series.study_uid):
            completeness.suspect(transaction, series, lost)
            transaction.record(
                "interrupted", series.job, peer=peer, instances=len(series.images)
            )


def remember(transaction: Transaction, peer: Peer, lost: Lost, seconds: float) -> None:
    """It may have been the first image of a series that has yet to begin."""
    transaction.session.execute(
        delete(StrayLoss).where(StrayLoss.expires_at < transaction.now)
    )
    details = {"peer": asdict(peer), "lost": asdict(lost)}
    transaction.session.add(
        StrayLoss(details=details, expires_at=transaction.now + seconds)
    )


def before(transaction: Transaction, arrival: Arrival) -> list[Lost]:
    """The remembered losses that may belong to a series which has just begun."""
    found = []
    recent = select(StrayLoss).where(StrayLoss.expires_at >= transaction.now)
    for stray in transaction.session.scalars(recent):
        fields = stray.details["lost"]
        lost = Lost(**fields | {"sign": Sign(fields["sign"])})
        is_same_peer = Peer(**stray.details["peer"]) == arrival.peer
        if is_same_peer and lost.may_belong_to(arrival.patient_id, arrival.study_uid):
            found.append(lost)
    return found


def acquit_others(
    transaction: Transaction, series: SeriesRow, keys: Collection[str]
) -> None:
    """These images have come, as part of this series, so no other series has lost them."""
    for stray in transaction.session.scalars(select(StrayLoss)).all():
        if any(key in keys for key in stray.details["lost"]["image_keys"]):
            transaction.session.delete(stray)
    suspected = select(Loss).where(Loss.is_suspected, Loss.series_id != series.id)
    for loss in transaction.session.scalars(suspected).all():
        if any(key in keys for key in loss.image_keys):
            other = transaction.lock_series(loss.series_id)
            completeness.reopen(transaction, other)
            other.losses.remove(loss)
            completeness.let_rest(other, transaction.now)
