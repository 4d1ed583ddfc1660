"""Deleting the images that nobody is waiting for. Results and the audit trail stay."""

from sqlalchemy import select

from contour_node.store.schema import SeriesRow
from contour_node.store.states import Phase
from contour_node.store.store import Store, Transaction

_DAY_SECONDS = 24 * 3600


def delete_old_images(store: Store, keep_days: float) -> None:
    """Delete the images of each series whose job has been done for `keep_days`."""
    keep_seconds = keep_days * _DAY_SECONDS
    cutoff = store.clock.steady() - keep_seconds
    expired = select(SeriesRow.id).where(SeriesRow.done_at < cutoff)
    with store.reading() as session:
        series_ids = session.scalars(expired).all()

    for series_id in series_ids:
        with store.writing() as transaction:
            # Look again under the lock, since the series may have come again meanwhile.
            series = transaction.lock_series(series_id)
            if _has_expired(series, cutoff):
                delete_images(store, transaction, series)
    store.spool.empty_bin()


def delete_images(store: Store, transaction: Transaction, series: SeriesRow) -> None:
    """Delete the images of a locked series.

    The digest of a result's images stays, so that a repeat can still be told from a
    correction.
    """
    transaction.record("deleted", series.job, instances=len(series.images))
    series.images.clear()
    series.losses.clear()
    series.doubts = []
    series.done_at = None
    transaction.session.flush()  # if the queue cannot be written, the files stay
    store.spool.discard_images(series.key)


def _has_expired(series: SeriesRow, cutoff: float) -> bool:
    if not series.done_at or series.phase != Phase.COMPLETE:
        return False
    return series.done_at < cutoff
