"""Deleting the images that nobody is waiting for. Results and the audit trail stay."""

from sqlalchemy import select

from contour_node.store.schema import SeriesRow
from contour_node.store.store import Store


def delete_old_images(store: Store, keep_days: float) -> None:
    cutoff = store.clock() - keep_days * 86400
    with store.reading() as session:
        series_ids = session.scalars(select(SeriesRow.id).where(SeriesRow.done_at < cutoff)).all()
    for series_id in series_ids:
        with store.writing() as transaction:
            series = transaction.lock_series(series_id)
            if series.done_at and series.done_at < cutoff and not series.feeds:
                series.done_at = None
                transaction.record(
                    "deleted", series.job, instances=len(store.spool.images(series.key))
                )
                store.spool.discard_images(series.key)
    store.spool.empty_bin()
