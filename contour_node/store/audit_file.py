"""Appending the audit events to audit.log, each exactly once."""

import fcntl
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import select, true

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_body, next_link
from contour_node.store.schema import AuditEvent, Job
from contour_node.store.store import Store

LOG_FILE = "audit.log"
_BATCH = 5000
_TAIL_BYTES = 2**17  # longer than any line
_LINE_END = re.compile(rb" n=(\d+) link=\w+$")


def export_audit(store: Store, rotate_at_bytes: float = math.inf) -> bool:
    """Whether there was anything to write.

    The files' last line says how far the export got, so a crash repeats and skips nothing.
    """
    with _locked(store):
        _number_new_events(store)
        path = store.data_dir / LOG_FILE
        with path.open("a+b") as log:
            written = _last_number(log) or max(_rotated(store.data_dir), default=0)
            with store.reading() as session:
                later = select(AuditEvent).where(AuditEvent.number > written)
                events = session.scalars(
                    later.order_by(AuditEvent.number).limit(_BATCH)
                ).all()
            if events:
                log.write("".join(f"{line_of(event)}\n" for event in events).encode())
                log.flush()
                os.fsync(log.fileno())
        if events and path.stat().st_size > rotate_at_bytes:
            path.rename(path.with_name(f"{LOG_FILE}.{events[-1].number:010}"))
            path.touch()
        return bool(events)


def find_lines(
    store: Store,
    after: int,
    job_id: int | None,
    event: str,
    patient_id: str,
    since: datetime | None,
) -> dict[int, str]:
    """The next batch of matching lines, by number."""
    own_jobs = select(Job.id).where(Job.patient_id == patient_id)
    conditions = [
        AuditEvent.job_id == job_id if job_id else true(),
        AuditEvent.event == event if event else true(),
        AuditEvent.job_id.in_(own_jobs) if patient_id else true(),
        AuditEvent.at >= since.timestamp() if since else true(),
    ]
    query = select(AuditEvent).where(AuditEvent.number > after, *conditions)
    with store.reading() as session:
        events = session.scalars(query.order_by(AuditEvent.number).limit(_BATCH))
        return {each.number or 0: line_of(each) for each in events}


def log_files(data_dir: Path) -> list[Path]:
    """Oldest first. A rotated file is named after the number of its last line."""
    files = [path for _, path in sorted(_rotated(data_dir).items())]
    return [*files, *data_dir.glob(LOG_FILE)]


def verify_audit(store: Store) -> int:
    """The number of lines, if they form one chain that ends as the database says."""
    with _locked(store):
        return _verify(store)


def _verify(store: Store) -> int:
    number, link = 0, ""
    for path in log_files(store.data_dir):
        with path.open(errors="replace", newline="\n") as lines:
            for place, line in enumerate(lines, 1):
                body, _, found = line.removesuffix("\n").rpartition(" link=")
                number, link = number + 1, next_link(link, body)
                if not body.endswith(f" n={number}"):
                    raise ContourNodeError(
                        f"{path}, line {place}: event {number} is missing or out of order."
                    )
                if found != link:
                    raise ContourNodeError(
                        f"{path}, line {place}: this line has been changed."
                    )
    with store.reading() as session:
        if number and link != session.scalar(
            select(AuditEvent.link).filter_by(number=number)
        ):
            raise ContourNodeError(
                "The log has been rewritten: its chain is not the database's."
            )
        if session.scalar(
            select(AuditEvent.id).where(AuditEvent.number > number).limit(1)
        ):
            raise ContourNodeError(
                f"The lines after event {number} are missing from the log."
            )
    return number


@contextmanager
def _locked(store: Store) -> Iterator[None]:
    with (store.data_dir / "audit.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _rotated(data_dir: Path) -> dict[int, Path]:
    return {
        int(path.suffix[1:]): path
        for path in data_dir.glob(f"{LOG_FILE}.{'[0-9]' * 10}")
    }


def line_of(event: AuditEvent) -> str:
    return f"{_body(event)} link={event.link}"


def _body(event: AuditEvent) -> str:
    return format_body(event.at, event.event, event.details, event.number or 0)


def _number_new_events(store: Store) -> None:
    new = (
        select(AuditEvent)
        .where(AuditEvent.number.is_(None))
        .order_by(AuditEvent.id)
        .limit(_BATCH)
    )
    with store.reading() as session:
        if session.scalar(new.limit(1)) is None:
            return
    with store.writing() as transaction:
        numbered = select(AuditEvent).where(AuditEvent.number > 0)
        last = transaction.session.scalar(
            numbered.order_by(AuditEvent.number.desc()).limit(1)
        )
        number, link = (last.number or 0, last.link) if last else (0, "")
        for event in transaction.session.scalars(new).all():
            event.number = number = number + 1
            event.link = link = next_link(link, _body(event))


def _last_number(log: BinaryIO) -> int:
    """Also cuts off a line that a crash left unfinished."""
    start = log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    lines, newline, unfinished = log.read().rpartition(b"\n")
    if unfinished:
        log.truncate(start + len(lines + newline))
    ends = map(_LINE_END.search, reversed(lines.split(b"\n")))
    return next((int(end[1]) for end in ends if end), 0)
