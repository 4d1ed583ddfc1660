"""Appending the audit events to audit.log, each exactly once."""

import fcntl
import os
import re
from typing import BinaryIO

from sqlalchemy import select

from contour_node.store.audit import format_body, next_link
from contour_node.store.schema import AuditEvent
from contour_node.store.store import Store

LOG_FILE = "audit.log"
_BATCH = 5000
_TAIL_BYTES = 2**17  # longer than any line
_LINE_END = re.compile(rb" n=(\d+) link=\w+$")


def export_audit(store: Store) -> None:
    """The file's last line says how far the export got, so a crash repeats and skips nothing."""
    with (store.data_dir / "audit.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _number_new_events(store)
        with (store.data_dir / LOG_FILE).open("a+b") as log:
            written = _last_number(log)
            with store.reading() as session:
                later = select(AuditEvent).where(AuditEvent.number > written)
                events = session.scalars(later.order_by(AuditEvent.number).limit(_BATCH)).all()
            if events:
                log.write("".join(f"{line_of(event)}\n" for event in events).encode())
                log.flush()
                os.fsync(log.fileno())


def line_of(event: AuditEvent) -> str:
    return f"{_body(event)} link={event.link}"


def _body(event: AuditEvent) -> str:
    return format_body(event.at, event.event, event.details, event.number or 0)


def _number_new_events(store: Store) -> None:
    new = (
        select(AuditEvent).where(AuditEvent.number.is_(None)).order_by(AuditEvent.id).limit(_BATCH)
    )
    with store.reading() as session:
        if session.scalar(new.limit(1)) is None:
            return
    with store.writing() as transaction:
        numbered = select(AuditEvent).where(AuditEvent.number > 0)
        last = transaction.session.scalar(numbered.order_by(AuditEvent.number.desc()).limit(1))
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
