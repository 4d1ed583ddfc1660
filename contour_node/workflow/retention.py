"""Deleting the images that nobody is waiting for. Results and the audit trail stay."""

from sqlalchemy import select

from contour_node.store.schema import SeriesRow
from contour_node.store.states import Phase
from contour_node.store.store import Store, Transaction


def delete_old_images(store: Store, keep_days: float) -> None:
    cutoff = store.clock.steady() - keep_days * 86400
    with store.reading() as session:
        series_ids = session.scalars(
            select(SeriesRow.id).where(SeriesRow.done_at < cutoff)
        ).all()
    for series_id in series_ids:
        with store.writing() as transaction:
            series = transaction.lock_series(series_id)
            if (
                series.done_at
                and series.done_at < cutoff
                and series.phase == Phase.COMPLETE
            ):
                delete_images(store, transaction, series)
    store.spool.empty_bin()


def delete_images(store: Store, transaction: Transaction, series: SeriesRow) -> None:
    """The digest of a result's images stays, so a repeat can still be told from a correction."""
    transaction.record("deleted", series.job, instances=len(series.images))
    series.images.clear()
    series.losses.clear()
    series.doubts = []
    series.done_at = None
    transaction.session.flush()  # if the queue cannot be written, the files stay
    store.spool.discard_images(series.key)
