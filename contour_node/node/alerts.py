"""Telling people, once, by e-mail or webhook. An alert names a job, and never a patient."""

import fcntl
import json
import logging
import smtplib
import socket
import ssl
import urllib.request
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate
from http.client import HTTPException

from sqlalchemy import func, select, update

from contour_node.config.sections import AlertKeys
from contour_node.config.settings import Settings
from contour_node.store.schema import Alert, Job
from contour_node.store.states import State
from contour_node.store.status import read_status
from contour_node.store.store import Store

_TIMEOUT_SECONDS = 15
_BATCH = 50
_log = logging.getLogger(__name__)


def tend_alerts(store: Store, settings: Settings) -> None:
    """The listener and the sender both do this, so that either can report the other's death."""
    with (store.data_dir / "alerts.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        _note_conditions(store, _conditions(store, settings))
        _dispatch(store, "is_mailed", lambda text: _mail(settings.alerts, text))
        _dispatch(store, "is_posted", lambda text: _post(settings.alerts, text))


def _conditions(store: Store, settings: Settings) -> dict[str, str]:
    status, keys, now = read_status(store, settings), settings.alerts, store.clock()
    patience = keys.patience_minutes * 60
    found = {
        f"destination {each.name}": f"The destination {each.name} is not taking its deliveries."
        for each in status.destinations
        if each.failing_seconds > patience
    }
    if status.free_gb < 2 * settings.node.min_free_gb:
        found["disk"] = f"The disk has {status.free_gb:.1f} GB free, and will soon refuse images."
    oldest = select(Job.state, func.min(Job.updated_at)).where(
        Job.state.in_([State.QUEUED, State.RUNNING])
    )
    with store.reading() as session:
        ages = {state: now - since for state, since in session.execute(oldest.group_by(Job.state))}
    if ages.get(State.RUNNING, 0) > keys.stuck_minutes * 60:
        found["stuck"] = f"A worker has been on one job for over {keys.stuck_minutes:g} minutes."
    if "worker" in status.missing_roles and ages.get(State.QUEUED, 0) > patience:
        found["no worker"] = "Jobs are waiting, and no worker is running."
    if "sender" in status.missing_roles and any(each.waiting for each in status.destinations):
        with store.reading() as session:
            since = session.scalar(select(func.min(Job.updated_at)).filter_by(state=State.SENDING))
        if now - (since or now) > patience:
            found["no sender"] = "Results are waiting, and no sender is running."
    return found


def _note_conditions(store: Store, conditions: dict[str, str]) -> None:
    """A condition alerts when it begins, and again only after it has ended."""
    with store.writing() as transaction:
        known = transaction.session.scalars(select(Alert).where(Alert.condition > "")).all()
        for alert in known:
            if conditions.pop(alert.condition, None) is None:
                alert.condition = ""
        for condition, text in conditions.items():
            transaction.alert(text, condition=condition)


def _dispatch(store: Store, column: str, send: Callable[[str], None]) -> None:
    with store.reading() as session:
        unsent = select(Alert).filter_by(**{column: False}).order_by(Alert.id).limit(_BATCH)
        alerts = session.scalars(unsent).all()
    if not alerts:
        return
    try:
        send("\n".join(alert.text for alert in alerts))
    except (OSError, HTTPException) as error:
        _log.error("Cannot send an alert, and will try again: %s", type(error).__name__)
        return
    with store.writing() as transaction:
        sent = update(Alert).where(Alert.id.in_([alert.id for alert in alerts]))
        transaction.session.execute(sent.values({column: True}))


def _mail(keys: AlertKeys, text: str) -> None:
    if not keys.email_to:
        return
    message = EmailMessage()
    message["Subject"] = f"contour-node on {socket.gethostname()} needs attention"
    message["From"], message["To"] = keys.email_from or keys.email_to[0], ", ".join(keys.email_to)
    message["Date"] = formatdate()
    message.set_content(text)
    with smtplib.SMTP(
        keys.smtp_host, keys.smtp_port, socket.gethostname(), _TIMEOUT_SECONDS
    ) as server:
        if keys.smtp_starttls:
            server.starttls(context=ssl.create_default_context())
        server.send_message(message)


def _post(keys: AlertKeys, text: str) -> None:
    if keys.webhook:
        body, headers = json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(keys.webhook, body, headers)
        urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()
