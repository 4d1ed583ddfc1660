"""Jobs as plain values, for people and scripts."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import joinedload, selectinload

from contour_node.store.schema import Job
from contour_node.store.states import State
from contour_node.store.store import Store


def list_jobs(
    store: Store, limit: int | None = None, model: str = "", since: datetime | None = None
) -> list[dict[str, Any]]:
    """The newest `limit`, oldest first."""
    newest = select(Job).order_by(Job.id.desc()).limit(limit)
    if model:
        newest = newest.where(Job.models.contains(f"|{model} ", autoescape=True))
    if since:
        newest = newest.where(Job.created_at >= since.timestamp())
    with store.reading() as session:
        jobs = session.scalars(
            newest.options(joinedload(Job.series), selectinload(Job.deliveries))
        ).all()
    return [_describe(job, store) for job in reversed(jobs)]


def _describe(job: Job, store: Store) -> dict[str, Any]:
    is_growing = job.state == State.RECEIVING
    return {
        "id": job.id,
        "series_uid": job.series.uid,
        "state": str(job.state),
        "reason": job.reason,
        "instances": len(store.spool.images(job.series.key)) if is_growing else job.instances,
        "patient_id": job.series.patient_id,
        "modality": job.series.modality,
        "calling_ae": job.series.calling_ae,
        "called_ae": job.series.called_ae,
        "route": job.route,
        "template": job.template,
        "models": job.models.split("|")[1:],
        "received": datetime.fromtimestamp(job.created_at, UTC).isoformat(timespec="seconds"),
        "deliveries": [
            {"destination": d.destination, "state": str(d.state), "rtstruct_uid": d.rtstruct_uid}
            for d in job.deliveries
        ],
    }
