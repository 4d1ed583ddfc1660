"""Copying each audit event from the database to audit.log once, and checking it."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_body, next_link
from contour_node.store.locks import file_lock
from contour_node.store.schema import AuditEvent, Job
from contour_node.store.store import Store

LOG_FILE = "audit.log"
_LOCK_FILE = "audit.lock"
_BATCH_EVENTS = 5000
_TAIL_BYTES = 2**17  # longer than any line
_LINE_END = re.compile(rb" n=(?P<number>\d+) link=\w+$")
# A rotated file is named after the number of its last line, in so many digits.
_ROTATED_DIGITS = 10


@dataclass(frozen=True)
class _ChainEnd:
    """The number and the link of the last line so far. By default there is none."""

    number: int = 0
    link: str = ""


def export_audit(store: Store, rotate_at_bytes: float = math.inf) -> bool:
    """Append the next batch of events to the log, and say whether there were any.

    The last line in the files says how far the export got, so after a crash nothing is
    repeated and nothing is skipped.
    """
    with file_lock(store.data_dir / _LOCK_FILE):
        _number_new_events(store)

        path = store.data_dir / LOG_FILE
        with path.open("a+b") as log:
            events = _events_to_append(store, log)
            if not events:
                return False
            _append(log, events)

        if path.stat().st_size > rotate_at_bytes:
            _rotate(path, last_event=events[-1])
        return True


def find_lines(
    store: Store,
    after: int,
    job_id: int | None,
    event: str,
    patient_id: str,
    since: datetime | None,
) -> dict[int, str]:
    """Return the next batch of matching lines after line `after`, by their numbers.

    A criterion that is empty or None matches every line.
    """
    query = _batch_after(after)
    if job_id:
        query = query.where(AuditEvent.job_id == job_id)
    if event:
        query = query.where(AuditEvent.event == event)
    if patient_id:
        patient_jobs = select(Job.id).filter_by(patient_id=patient_id)
        query = query.where(AuditEvent.job_id.in_(patient_jobs))
    if since:
        query = query.where(AuditEvent.at >= since.timestamp())

    with store.reading() as session:
        matches = session.scalars(query)
        return {match.number or 0: _line_of(match) for match in matches}


def log_files(data_dir: Path) -> list[Path]:
    """Return the rotated files and the current one, oldest first."""
    rotated = _rotated_files(data_dir)
    paths = [rotated[number] for number in sorted(rotated)]
    current = data_dir / LOG_FILE
    if current.exists():
        paths.append(current)
    return paths


def verify_audit(store: Store) -> int:
    """Check that the lines form one chain, which ends as the database says.

    Returns the number of lines, or raises ContourNodeError at the first fault.
    """
    with file_lock(store.data_dir / _LOCK_FILE):
        end = _ChainEnd()
        for path in log_files(store.data_dir):
            end = _follow_chain(path, end)
        with store.reading() as session:
            _require_end_as_recorded(session, end)
        return end.number


def body_of(event: AuditEvent) -> str:
    """Write an event's line without its link. Until it is exported, its number is 0."""
    return format_body(
        at=event.at,
        event=event.event,
        details=event.details,
        number=event.number or 0,
    )


def _line_of(event: AuditEvent) -> str:
    return f"{body_of(event)} link={event.link}"


def _batch_after(number: int) -> Select[AuditEvent]:
    return (
        select(AuditEvent)
        .where(AuditEvent.number > number)
        .order_by(AuditEvent.number)
        .limit(_BATCH_EVENTS)
    )


def _number_new_events(store: Store) -> None:
    """Give the next batch of events their numbers and links, in the database."""
    unnumbered = (
        select(AuditEvent)
        .where(AuditEvent.number.is_(None))
        .order_by(AuditEvent.id)
        .limit(_BATCH_EVENTS)
    )
    # Mostly there are none, and a look does not make the writers wait.
    with store.reading() as session:
        if session.scalar(unnumbered.limit(1)) is None:
            return

    with store.writing() as transaction:
        session = transaction.session
        end = _recorded_end(session)
        for event in session.scalars(unnumbered).all():
            event.number = end.number + 1
            event.link = next_link(end.link, body_of(event))
            end = _ChainEnd(event.number, event.link)


def _recorded_end(session: Session) -> _ChainEnd:
    query = (
        select(AuditEvent)
        .where(AuditEvent.number > 0)
        .order_by(AuditEvent.number.desc())
        .limit(1)
    )
    last_event = session.scalar(query)
    if last_event is None:
        return _ChainEnd()
    return _ChainEnd(last_event.number or 0, last_event.link)


def _events_to_append(store: Store, log: BinaryIO) -> Sequence[AuditEvent]:
    """Return the batch of events that follows the last whole line in the files."""
    last_number = _last_number_in(_trimmed_tail(log))
    if not last_number:
        rotated = _rotated_files(store.data_dir)
        last_number = max(rotated, default=0)

    query = _batch_after(last_number)
    with store.reading() as session:
        return session.scalars(query).all()


def _trimmed_tail(log: BinaryIO) -> list[bytes]:
    """Cut off a line that a crash left unfinished, and return the last lines."""
    size = log.seek(0, os.SEEK_END)
    log.seek(max(size - _TAIL_BYTES, 0))
    *whole_lines, unfinished_line = log.read().split(b"\n")
    if unfinished_line:
        log.truncate(size - len(unfinished_line))
    return whole_lines


def _last_number_in(lines: list[bytes]) -> int:
    for line in reversed(lines):
        line_end = _LINE_END.search(line)
        if line_end:
            return int(line_end["number"])
    return 0


def _append(log: BinaryIO, events: Sequence[AuditEvent]) -> None:
    text = "".join(f"{_line_of(event)}\n" for event in events)
    log.write(text.encode())
    log.flush()
    os.fsync(log.fileno())


def _rotate(path: Path, last_event: AuditEvent) -> None:
    digits = str(last_event.number).zfill(_ROTATED_DIGITS)
    rotated_path = path.with_name(f"{LOG_FILE}.{digits}")
    path.rename(rotated_path)
    path.touch()


def _rotated_files(data_dir: Path) -> dict[int, Path]:
    """Return the rotated files by the numbers of their last lines."""
    digits = "[0-9]" * _ROTATED_DIGITS
    rotated = {}
    for path in data_dir.glob(f"{LOG_FILE}.{digits}"):
        last_number = int(path.suffix.removeprefix("."))
        rotated[last_number] = path
    return rotated


def _follow_chain(path: Path, start: _ChainEnd) -> _ChainEnd:
    """Check that a file's lines carry on the chain, and return where it then ends."""
    number = start.number
    link = start.link
    with path.open(errors="replace", newline="\n") as lines:
        for place, line in enumerate(lines, start=1):
            text = line.removesuffix("\n")
            body, _, written_link = text.rpartition(" link=")
            number += 1
            link = next_link(link, body)

            if not body.endswith(f" n={number}"):
                raise ContourNodeError(
                    f"{path}, line {place}: event {number} is missing or out of order."
                )
            if written_link != link:
                raise ContourNodeError(
                    f"{path}, line {place}: this line has been changed."
                )
    return _ChainEnd(number, link)


def _require_end_as_recorded(session: Session, end: _ChainEnd) -> None:
    """Refuse a chain that is sound in itself, but was made anew or cut short."""
    recorded_link = select(AuditEvent.link).filter_by(number=end.number)
    if end.number and session.scalar(recorded_link) != end.link:
        raise ContourNodeError(
            "The log has been rewritten: its chain is not the database's."
        )

    later_events = select(AuditEvent.id).where(AuditEvent.number > end.number)
    if session.scalar(later_events.limit(1)):
        raise ContourNodeError(
            f"The lines after event {end.number} are missing from the log."
        )
