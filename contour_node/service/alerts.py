"""Telling each recipient of each alert, once. An alert names a job, and never a patient."""

import fcntl
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import select

from contour_node.config.settings import Settings
from contour_node.service.channels import SEND_FAILURES, recipients
from contour_node.service.conditions import conditions_now, disk_condition
from contour_node.store.schema import Alert
from contour_node.store.store import STORE_FAILURES, Store
from contour_node.workflow.backlog import is_anything_unrecorded

_BATCH = 50
_QUEUE_FAILS = "The queue cannot be written, so no image is taken and no result leaves."
_log = logging.getLogger(__name__)


class Alerter:
    """The listener and the sender each have one, so that either can report the other's death."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = (store.data_dir / "alerts.lock").open("a")
        # Who has been told of what, until the queue can record it.
        self._told: dict[int, set[str]] = defaultdict(set)
        self._told_of_failure: set[str] | None = None  # None while the queue works

    def tend(self, settings: Settings) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        try:
            if is_anything_unrecorded(self._store):
                self._store.require_writable()
            self._note_conditions(conditions_now(self._store, settings))
            self._dispatch(settings)
        except STORE_FAILURES:
            # The lock is kept, so that the other role does not repeat what only we remember.
            self.tell_of_failing_queue(settings)
        else:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def tell_of_failing_queue(self, settings: Settings) -> None:
        """Needs neither the database nor room on the disk."""
        text = _QUEUE_FAILS
        with suppress(OSError):
            text = " ".join([*disk_condition(self._store, settings).values(), text])
        if self._told_of_failure is None:
            _log.error("Alert: %s", text)
            self._told_of_failure = set()
        for name, send in recipients(settings.alerts).items():
            if name not in self._told_of_failure and _is_sent(send, text):
                self._told_of_failure.add(name)

    def _note_conditions(self, conditions: dict[str, str]) -> None:
        """A condition alerts when it begins, and again only after it has ended."""
        with self._store.writing() as transaction:
            lasting = transaction.session.scalars(
                select(Alert).where(Alert.condition > "")
            ).all()
            for alert in lasting:
                if conditions.pop(alert.condition, None) is None:
                    alert.condition = ""
            for condition, text in conditions.items():
                transaction.alert(text, condition=condition)
            if self._told_of_failure is not None:
                transaction.alert(
                    "The queue could not be written for a time, and now it can."
                )
        self._told_of_failure = None

    def _dispatch(self, settings: Settings) -> None:
        """With no recipient, an alert stays open until someone acknowledges it."""
        senders = recipients(settings.alerts)
        if not senders:
            return
        with self._store.reading() as session:
            alerts = session.scalars(
                select(Alert).where(Alert.is_open).order_by(Alert.id)
            ).all()
        for name, send in senders.items():
            untold = [
                each
                for each in alerts
                if name not in (*each.told, *self._told[each.id])
            ]
            untold = untold[:_BATCH]
            if untold and _is_sent(send, "\n".join(alert.text for alert in untold)):
                for alert in untold:
                    self._told[alert.id].add(name)
        with self._store.writing() as transaction:
            for alert in transaction.session.scalars(
                select(Alert).where(Alert.is_open)
            ):
                alert.told = sorted({*alert.told, *self._told[alert.id]})
                alert.is_open = not senders.keys() <= set(alert.told)
        self._told.clear()


def _is_sent(send: Callable[[str], None], text: str) -> bool:
    try:
        send(text)
    except SEND_FAILURES as error:
        _log.error("Cannot send an alert, and will try again: %s", type(error).__name__)
        return False
    return True
