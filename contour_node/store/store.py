"""The data folder, and transactions on its queue."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from contour_node.config.settings import Settings
from contour_node.store.audit import format_details
from contour_node.store.database import open_database
from contour_node.store.schema import Alert, AuditEvent, Job, SeriesRow
from contour_node.store.spool import Spool
from contour_node.store.states import DONE, MOVES, State

# Work whose owner has not been heard from for this long is taken back.
LEASE_SECONDS = 40.0
PRIVATE_UMASK = 0o027


@dataclass(frozen=True)
class Transaction:
    """A change and the audit events that record it commit together."""

    session: Session
    now: float

    def lock_series(self, series_id: int) -> SeriesRow:
        return self.session.get_one(SeriesRow, series_id, with_for_update=True)

    def record(self, event: str, job: Job | None = None, **details: Any) -> None:
        if job:
            series = job.series
            about = {"job": job.id, "patient_id": series.patient_id, "series_uid": series.uid}
            details = about | details
        self.session.add(
            AuditEvent(
                at=self.now, event=event, job_id=job and job.id, details=format_details(details)
            )
        )

    def move(self, job: Job, state: State, reason: str = "") -> None:
        if state != job.state and state not in MOVES[job.state]:
            raise ValueError(f"job {job.id} cannot go from {job.state} to {state}")
        job.state, job.reason, job.updated_at = state, reason.replace("\0", ""), self.now
        job.series.done_at = self.now if state in DONE else None
        if state in (State.HELD, State.FAILED, State.IGNORED, State.SUPERSEDED):
            self.record(state, job, reason=reason)
        if state in (State.HELD, State.FAILED):  # the reason may quote the images, so it stays here
            self.session.add(Alert(text=f"Job {job.id} is {state}: see `contour-node jobs show`."))

    def alert(self, text: str, job: Job | None = None, condition: str = "") -> None:
        """The text must say nothing of a patient."""
        self.record("alert", job, reason=text)
        self.session.add(Alert(text=f"Job {job.id}: {text}" if job else text, condition=condition))


class Store:
    def __init__(
        self, data_dir: Path, database: str = "", clock: Callable[[], float] = time.time
    ) -> None:
        data_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        self.data_dir, self.clock = data_dir, clock
        self.spool = Spool(data_dir / "spool")
        self.engine = open_database(data_dir, database)
        self._reader = self.engine.execution_options(read_only=True)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.connection()  # the wait for the lock comes before the time is read
            yield Transaction(session, self.clock())

    def reading(self) -> Session:
        return Session(self._reader)

    def record(self, event: str, **details: Any) -> None:
        with self.writing() as transaction:
            transaction.record(event, **details)


def open_store(settings: Settings) -> Store:
    return Store(settings.data_dir, settings.node.database)
