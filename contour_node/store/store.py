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

# The node's group may read its data, and other users may not.
PRIVATE_UMASK = 0o027
DATA_DIR_MODE = 0o750

USERS_FILE = "users.json"  # the console's users, in the data folder

# What a full disk, or a database that is locked or away, raises. These pass with time.
STORE_FAILURES = (OSError, OperationalError, InterfaceError)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transaction:
    """A change to the queue, which commits together with the events that record it."""

    session: Session
    now: float  # in steady seconds
    wall_time: float  # in seconds since 1970

    def lock_series(self, series_id: int) -> SeriesRow:
        """Return a series, which nobody else can lock until this transaction ends."""
        return self.session.get_one(SeriesRow, series_id, with_for_update=True)

    def record(self, event: str, job: Job | None = None, **details: Any) -> None:
        """Add an audit event. One about a job also names its patient and its series."""
        job_id = None
        if job:
            job_id = job.id
            job_details = {
                "job": job.id,
                "patient_id": job.patient_id,
                "series_uid": job.series.uid,
            }
            details = job_details | details

        audit_event = AuditEvent(
            at=self.wall_time,
            event=event,
            job_id=job_id,
            details=format_details(details),
        )
        self.session.add(audit_event)

    def alert(self, text: str, job: Job | None = None, condition: str = "") -> Alert:
        """Add an alert and its audit event. The text must say nothing of a patient."""
        self.record("alert", job, reason=text)
        if job:
            text = f"Job {job.id}: {text}"
        return self.notify(text, condition)

    def notify(self, text: str, condition: str = "") -> Alert:
        """Add an alert about something that has an audit event of its own."""
        _log.warning("Alert: %s", text)
        alert = Alert(
            text=text,
            condition=condition,
            raised_at=self.wall_time,
        )
        self.session.add(alert)
        return alert


class Store:
    """A data folder with its queue, its spool and its clock. It is made if it is new.

    `database` is the URL of a PostgreSQL queue. Without it, the queue is a SQLite file.
    """

    def __init__(
        self,
        data_dir: Path,
        database: str = "",
        clock: Clock | None = None,
    ) -> None:
        self.data_dir = data_dir
        self.data_dir.mkdir(mode=DATA_DIR_MODE, parents=True, exist_ok=True)
        self.run_dir = data_dir / "run"  # for what only running roles need
        self.run_dir.mkdir(exist_ok=True)

        self.clock = clock or SystemClock(self.run_dir)
        self.spool = Spool(data_dir / "spool")
        self.engine = open_database(data_dir, database)
        self._reader = self.engine.execution_options(read_only=True)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Begin a transaction, which commits unless its block raises an exception."""
        with (
            Session(self.engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            session.connection()  # the wait for the lock comes before the time is read
            yield Transaction(
                session=session,
                now=self.clock.steady(),
                wall_time=self.clock.wall(),
            )

    def reading(self) -> Session:
        """Open a session that only reads, and so does not take the writers' lock."""
        return Session(self._reader)

    def record(self, event: str, **details: Any) -> None:
        """Add an audit event in a transaction of its own."""
        with self.writing() as transaction:
            transaction.record(event, **details)

    def alert(self, text: str) -> None:
        """Add an alert and its audit event in a transaction of their own."""
        with self.writing() as transaction:
            transaction.alert(text)

    def require_writable(self) -> None:
        """Raise OperationalError if the queue is locked, away or on a full disk."""
        with self.writing() as transaction:
            session = transaction.session
            probe = Alert(id=0, text="", is_open=False)
            session.add(probe)
            session.flush()
            session.delete(probe)


def open_store(settings: Settings) -> Store:
    return Store(settings.data_dir, settings.node.database)
