"""The data folder, and transactions on its queue."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.orm import Session

from contour_node.config.settings import Settings
from contour_node.store.audit import format_details
from contour_node.store.clock import Clock, SystemClock
from contour_node.store.database import open_database
from contour_node.store.schema import Alert, AuditEvent, Job, SeriesRow
from contour_node.store.spool import Spool

# Work whose owner has not been heard from for this long is taken back.
LEASE_SECONDS = 40.0
PRIVATE_UMASK = 0o027
# What a full disk, or a database that is locked or away, raises. These pass with time.
STORE_FAILURES = (OSError, OperationalError, InterfaceError)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transaction:
    """A change and the audit events that record it commit together."""

    session: Session
    now: float  # steady seconds
    wall_time: float

    def lock_series(self, series_id: int) -> SeriesRow:
        return self.session.get_one(SeriesRow, series_id, with_for_update=True)

    def record(self, event: str, job: Job | None = None, **details: Any) -> None:
        if job:
            about = {
                "job": job.id,
                "patient_id": job.patient_id,
                "series_uid": job.series.uid,
            }
            details = about | details
        self.session.add(
            AuditEvent(
                at=self.wall_time,
                event=event,
                job_id=job and job.id,
                details=format_details(details),
            )
        )

    def alert(self, text: str, job: Job | None = None, condition: str = "") -> Alert:
        """An alert and its audit event. The text must say nothing of a patient."""
        self.record("alert", job, reason=text)
        return self.notify(f"Job {job.id}: {text}" if job else text, condition)

    def notify(self, text: str, condition: str = "") -> Alert:
        """An alert about something that has an audit event of its own."""
        _log.warning("Alert: %s", text)
        alert = Alert(text=text, condition=condition, raised_at=self.wall_time)
        self.session.add(alert)
        return alert


class Store:
    def __init__(
        self, data_dir: Path, database: str = "", clock: Clock | None = None
    ) -> None:
        data_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        self.data_dir = data_dir
        self.run_dir = data_dir / "run"  # for what only running roles need
        self.run_dir.mkdir(exist_ok=True)
        self.clock = clock or SystemClock(self.run_dir)
        self.spool = Spool(data_dir / "spool")
        self.engine = open_database(data_dir, database)
        self._reader = self.engine.execution_options(read_only=True)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.connection()  # the wait for the lock comes before the time is read
            yield Transaction(session, self.clock.steady(), self.clock.wall())

    def reading(self) -> Session:
        return Session(self._reader)

    def record(self, event: str, **details: Any) -> None:
        with self.writing() as transaction:
            transaction.record(event, **details)

    def require_writable(self) -> None:
        """Raises OperationalError if the queue is locked or away, or its disk is full."""
        with self.writing() as transaction:
            probe = Alert(id=0, text="", is_open=False)
            transaction.session.add(probe)
            transaction.session.flush()
            transaction.session.delete(probe)

    def alert(self, text: str) -> None:
        with self.writing() as transaction:
            transaction.alert(text)


def open_store(settings: Settings) -> Store:
    return Store(settings.data_dir, settings.node.database)
