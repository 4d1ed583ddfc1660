"""One role as a process of its own: its signals, its settings, and systemd."""

import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from contour_node import __version__
from contour_node.config.settings import Settings, reload_settings
from contour_node.errors import ContourNodeError
from contour_node.service import last_settings
from contour_node.service.alerts import Alerter
from contour_node.service.role import HEARTBEAT_SECONDS, Role
from contour_node.store.presence import (
    identity,
    report_alive,
    report_started,
    report_stopped,
)
from contour_node.store.store import PRIVATE_UMASK, Store, open_store
from contour_node.workflow.operations import record_settings

RoleType = Callable[[Settings, Store, str], Role]

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_log = logging.getLogger(__name__)


def prepare_process(name: str) -> None:
    os.umask(PRIVATE_UMASK)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name}: %(message)s")
    # These would log every sweep, every refused connection, and values from images.
    for library in ("pynetdicom", "pydicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    for library in ("apscheduler", "alembic"):
        logging.getLogger(library).setLevel(logging.ERROR)


def on_signals(numbers: Iterable[int], act: Callable[[], object]) -> None:
    # In a thread, since the interrupted code may hold the very lock that the action needs.
    for number in numbers:
        signal.signal(number, lambda *_: threading.Thread(target=act).start())


def tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
            suppress(OSError),
        ):
            channel.sendto(
                state.encode(), "\0" + address[1:] if address[0] == "@" else address
            )


def reread(settings: Settings, store: Store, who: str) -> Settings | None:
    """None if the file is refused; then the old settings stay in force."""
    try:
        new = reload_settings(settings)
    except ContourNodeError as error:
        _log.error("The settings stay as they were:\n%s", error)
        with store.writing() as transaction:
            transaction.record("unchanged", role=who, reason=error)
            transaction.notify(
                f"The settings were not reloaded by {who}: see the audit log."
            )
        return None
    record_settings(store, new.digest, __version__)
    return new


def run_role(
    config: Path, name: str, kind: RoleType, given: Settings | None = None
) -> None:
    """With settings that the supervisor has `given`, or else with those of the file."""
    settings, is_behind = (
        (given, False) if given else last_settings.load_for_role(config, name)
    )
    prepare_process(name)
    store = open_store(settings)
    _wait_until_writable(store, settings)
    with identity(store, name) as owner:
        role = kind(settings, store, owner)

        def beat() -> None:
            tell_systemd("WATCHDOG=1")
            report_alive(store, owner)

        def reload() -> None:
            if not given:
                with suppress(OSError):  # a user without a home can still reload
                    last_settings.keep(role.settings, name)
            if new := reread(role.settings, store, owner):
                role.use(new)
                last_settings.forget(config, name)
                store.record("reloaded", role=owner)

        role.every(HEARTBEAT_SECONDS, beat)
        on_signals(STOP_SIGNALS, role.stop)
        on_signals([signal.SIGHUP], reload)
        report_started(store, owner, role.device)
        record_settings(store, settings.digest, __version__)
        store.record("started", role=owner)
        if is_behind:
            store.alert(
                f"{owner} has started on its last good settings: mend {config.name}."
            )
        # pynetdicom collects garbage every few seconds, and would go through all that was imported.
        gc.freeze()
        tell_systemd("READY=1")
        role.run()
        report_stopped(store, owner)
        last_settings.forget_if_file_is_sound(config, name)
        # A job that was handed back may still be running in a thread, and need not be waited for.
        os._exit(0)


def _wait_until_writable(store: Store, settings: Settings) -> None:
    """A role that starts on a full disk says so and waits, where it would crash without a word."""
    alerter = Alerter(store)
    while True:
        try:
            store.require_writable()
        except OperationalError:
            alerter.tell_of_failing_queue(settings)
            tell_systemd(f"EXTEND_TIMEOUT_USEC={120 * 10**6}")
            time.sleep(HEARTBEAT_SECONDS)
        else:
            return
