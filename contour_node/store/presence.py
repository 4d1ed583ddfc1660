"""Which roles are running: each keeps a locked file in the data folder, and touches it."""

import fcntl
import itertools
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SILENT_SECONDS = 20


@contextmanager
def identity(data_dir: Path, role: str) -> Iterator[str]:
    """A name that no living process has, and that its successor will have after a crash.

    So a restarted role takes back its own work at once, without waiting for a lease to end.
    """
    (data_dir / "run").mkdir(exist_ok=True)
    for slot in itertools.count():
        name = f"{role}-{slot}@{socket.gethostname()}"
        with (data_dir / "run" / name).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield name
            return


def report_alive(data_dir: Path, owner: str, device: str) -> None:
    (data_dir / "run" / f"{owner}.alive").write_text(device)


def report_stopped(data_dir: Path, owner: str) -> None:
    (data_dir / "run" / f"{owner}.alive").unlink(missing_ok=True)


def running_roles(data_dir: Path) -> dict[str, str]:
    """Each with its device, if it has one."""
    paths = sorted((data_dir / "run").glob("*.alive"))
    return {
        p.stem: p.read_text() for p in paths if time.time() - p.stat().st_mtime < SILENT_SECONDS
    }
