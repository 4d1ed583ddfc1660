"""One role as a process of its own: its signals, its settings, and systemd."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from contour_node import __version__
from contour_node.config.settings import Settings, reload_settings
from contour_node.errors import ContourNodeError
from contour_node.node.role import HEARTBEAT_SECONDS, Role
from contour_node.store.operations import record_settings
from contour_node.store.presence import identity, report_alive, report_stopped
from contour_node.store.store import PRIVATE_UMASK, Store, open_store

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
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def reread(settings: Settings, store: Store, who: str) -> Settings | None:
    """None if the file is refused; then the old settings stay in force."""
    try:
        new = reload_settings(settings)
    except ContourNodeError as error:
        _log.error("The settings stay as they were:\n%s", error)
        store.record("unchanged", role=who, reason=error)
        return None
    record_settings(store, new.digest, __version__)
    return new


def run_role(settings: Settings, name: str, kind: Callable[[Settings, Store, str], Role]) -> None:
    prepare_process(name)
    store = open_store(settings)
    with identity(settings.data_dir, name) as owner:
        role = kind(settings, store, owner)

        def beat() -> None:
            report_alive(settings.data_dir, owner, role.device)
            tell_systemd("WATCHDOG=1")

        def reload() -> None:
            if new := reread(role.settings, store, owner):
                role.use(new)
                store.record("reloaded", role=owner)

        role.every(HEARTBEAT_SECONDS, beat)
        on_signals(STOP_SIGNALS, role.stop)
        on_signals([signal.SIGHUP], reload)
        beat()
        record_settings(store, settings.digest, __version__)
        store.record("started", role=owner)
        tell_systemd("READY=1")
        role.run()
        report_stopped(settings.data_dir, owner)
        # A job that was handed back may still be running in a thread, and need not be waited for.
        os._exit(0)
