"""Which roles are running: each keeps a locked file in the data folder, and touches another."""

import fcntl
import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from contour_node.store.store import Store

SILENT_SECONDS = 20


@contextmanager
def identity(store: Store, role: str) -> Iterator[str]:
    """A name that no living process has, and that its successor will have after a crash.

    So a restarted role takes back its own work at once, without waiting for a lease to end.
    """
    for slot in itertools.count():
        name = f"{role}-{slot}@{socket.gethostname()}"
        with (store.run_dir / name).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield name
            return


def report_started(store: Store, owner: str, device: str) -> None:
    with suppress(OSError):  # the device is only for `status`, and the disk may be full
        (store.run_dir / f"{owner}.alive").write_text(device)
    report_alive(store, owner)


def report_alive(store: Store, owner: str) -> None:
    """The steady time goes into the file's timestamp, which needs no room on the disk."""
    path, now = store.run_dir / f"{owner}.alive", store.clock.steady()
    path.open("a").close()
    os.utime(path, (now, now))


def report_stopped(store: Store, owner: str) -> None:
    (store.run_dir / f"{owner}.alive").unlink(missing_ok=True)


def running_roles(store: Store) -> dict[str, str]:
    """Each with its device, if it has one."""
    roles = {}
    for path in sorted(store.run_dir.glob("*.alive")):
        with suppress(FileNotFoundError):  # it has just stopped
            if abs(store.clock.steady() - path.stat().st_mtime) < SILENT_SECONDS:
                roles[path.stem] = path.read_text()
    return roles


def seconds_since_crash(store: Store, role: str) -> float:
    """For a role that is not running: 0 if it was stopped in good order, or never ran."""
    with suppress(FileNotFoundError, ValueError):
        last_seen = max(
            path.stat().st_mtime for path in store.run_dir.glob(f"{role}-*.alive")
        )
        return store.clock.steady() - last_seen
    return 0
