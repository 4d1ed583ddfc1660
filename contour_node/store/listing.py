"""Jobs and their stories as plain values, for people and scripts."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, select, true

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_body, parse_line
from contour_node.store.schema import AuditEvent, Delivery, Job, SeriesRow
from contour_node.store.spool import key_in
from contour_node.store.states import State
from contour_node.store.store import Store

_COLUMNS = (
    Job.id,
    SeriesRow.uid.label("series_uid"),
    Job.state,
    Job.reason,
    Job.instances,
    Job.patient_id,
    SeriesRow.modality,
    SeriesRow.calling_ae,
    SeriesRow.called_ae,
    Job.route,
    Job.template,
    Job.models,
    Job.created_at.label("received"),
    SeriesRow.key,
)


@dataclass(frozen=True)
class Filter:
    limit: int | None = None  # the newest so many
    state: str = ""
    patient_id: str = ""
    model: str = ""
    since: datetime | None = None
    job_id: int | None = None

    def query(self) -> Select[*tuple[Any, ...]]:
        wanted = (
            select(*_COLUMNS)
            .join(SeriesRow)
            .where(
                Job.state == self.state if self.state else true(),
                Job.patient_id == self.patient_id if self.patient_id else true(),
                Job.models.contains(f"|{self.model} ", autoescape=True)
                if self.model
                else true(),
                Job.created_at >= self.since.timestamp() if self.since else true(),
                Job.id == self.job_id if self.job_id else true(),
            )
        )
        return wanted.order_by(Job.id.desc()).limit(self.limit)


def list_jobs(store: Store, wanted: Filter | None = None) -> list[dict[str, Any]]:
    """Oldest first. Plain rows, since objects for 100,000 jobs would take ten times as long."""
    query, deliveries = (wanted or Filter()).query(), defaultdict(list)
    columns = (
        Delivery.job_id,
        Delivery.destination,
        Delivery.state,
        Delivery.rtstruct_uid,
    )
    own = select(*columns).where(Delivery.job_id.in_(select(query.subquery().c.id)))
    with store.reading() as session:
        result = session.connection().execute(query)
        names, rows = list(result.keys()), result.all()
        for job_id, destination, state, uid in session.connection().execute(
            own.order_by(Delivery.id)
        ):
            deliveries[job_id].append(
                {"destination": destination, "state": str(state), "rtstruct_uid": uid}
            )
    jobs = [dict(zip(names, row, strict=True)) for row in reversed(rows)]
    for job in jobs:
        key, job["state"] = job.pop("key"), str(job["state"])
        job["models"], job["deliveries"] = (
            job["models"].split("|")[1:],
            deliveries[job["id"]],
        )
        job["received"] = datetime.fromtimestamp(job["received"], UTC).isoformat(
            timespec="seconds"
        )
        if job["state"] == State.RECEIVING:
            job["instances"] = len(set(map(key_in, store.spool.image_names(key))))
    return jobs


def job_story(store: Store, job_id: int) -> dict[str, Any]:
    if not (found := list_jobs(store, Filter(job_id=job_id))):
        raise ContourNodeError(f"There is no job {job_id}.")
    with store.reading() as session:
        events = session.scalars(
            select(AuditEvent).filter_by(job_id=job_id).order_by(AuditEvent.id)
        )
        timeline = [
            parse_line(format_body(e.at, e.event, e.details, e.number or 0))
            for e in events
        ]
        structures = session.get_one(Job, job_id).structures
    shown = [
        {
            k: v
            for k, v in e.items()
            if k not in ("job", "patient_id", "series_uid", "n")
        }
        for e in timeline
    ]
    return found[0] | {"structures": structures, "timeline": shown}
