"""Which roles are running.

Each role has two files in the data folder's `run/`. It keeps one locked, which reserves
its name, and touches the other as its heartbeat.
"""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from contour_node.store.locks import file_lock
from contour_node.store.store import Store

# A role counts as running until its last heartbeat is this old.
SILENT_SECONDS = 20


@contextmanager
def reserve_name(store: Store, role: str) -> Iterator[str]:
    """Reserve a name that no living process has, such as `worker-0@host`.

    After a crash, the successor gets the same name. So a restarted role takes back its
    own work at once, without waiting for a lease to end.
    """
    host = socket.gethostname()
    for slot in itertools.count():
        name = f"{role}-{slot}@{host}"
        lock = file_lock(store.run_dir / name)
        try:
            held_lock = lock.acquire(blocking=False)
        except filelock.Timeout:
            continue  # a living process has this name
        with held_lock:
            yield name
        return


def report_started(store: Store, owner: str, device: str) -> None:
    path = _heartbeat_file(store, owner)
    with suppress(OSError):  # the device is only for `status`, and the disk may be full
        path.write_text(device)
    report_alive(store, owner)


def report_alive(store: Store, owner: str) -> None:
    """Date the role's file by the steady time, which needs no room on the disk."""
    path = _heartbeat_file(store, owner)
    now = store.clock.steady()
    # This makes the file if need be. `touch` would date it by the wall clock meanwhile.
    path.open("a").close()
    os.utime(path, (now, now))


def report_stopped(store: Store, owner: str) -> None:
    path = _heartbeat_file(store, owner)
    path.unlink(missing_ok=True)


def running_roles(store: Store) -> dict[str, str]:
    """Return the name of each running role with its device, or with "" for none."""
    devices = {}
    for path in sorted(store.run_dir.glob("*.alive")):
        with suppress(FileNotFoundError):  # it has just stopped
            silence_seconds = store.clock.steady() - _last_heartbeat(path)
            if abs(silence_seconds) < SILENT_SECONDS:
                devices[path.stem] = path.read_text()
    return devices


def seconds_since_crash(store: Store, role: str) -> float:
    """Return how long ago a role that is not running was last heard of.

    That is 0 if it was stopped in good order, or never ran.
    """
    paths = store.run_dir.glob(f"{role}-*.alive")
    try:
        heartbeats = [_last_heartbeat(path) for path in paths]
    except FileNotFoundError:  # it has just stopped
        return 0
    if not heartbeats:
        return 0
    return store.clock.steady() - max(heartbeats)


def _heartbeat_file(store: Store, owner: str) -> Path:
    return store.run_dir / f"{owner}.alive"


def _last_heartbeat(path: Path) -> float:
    return path.stat().st_mtime
