"""What the listener, the worker and the sender have in common."""

import fcntl
import itertools
import logging
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler

from contour_node.config.settings import Settings
from contour_node.store.audit_file import export_audit
from contour_node.store.store import Store

POLL_SECONDS = 0.15
HEARTBEAT_SECONDS = 5.0
_GRACE_SECONDS = 10  # for the work in hand to finish when a role is told to stop


class Role(ABC):
    """Sweeps only prompt a look at the database, where every deadline lives."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store = settings, store
        self.stopping = threading.Event()
        self.scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )
        self.every(2 * POLL_SECONDS, lambda: export_audit(store, settings.node.audit_file_mb * 1e6))

    def every(self, seconds: float, sweep: Callable[[], object]) -> None:
        self.scheduler.add_job(sweep, "interval", seconds=seconds)

    def run(self) -> None:
        self.scheduler.start()
        try:
            self.work()
        finally:
            self.scheduler.shutdown()
            export_audit(self.store)

    def stop(self) -> None:
        self.stopping.set()

    def repeat_until_stopped(self, steps: Sequence[Callable[[], bool]]) -> None:
        """Each in its own thread. A step says whether it found anything to do."""
        threads = [threading.Thread(target=self._repeat, args=(s,), daemon=True) for s in steps]
        for thread in threads:
            thread.start()
        self.stopping.wait()
        for thread in threads:
            thread.join(_GRACE_SECONDS / len(threads))

    def _repeat(self, step: Callable[[], bool]) -> None:
        while not self.stopping.is_set():
            try:
                if not step():
                    self.stopping.wait(POLL_SECONDS)
            except Exception:
                logging.getLogger(__name__).exception("Cannot work on the queue")
                self.stopping.wait(HEARTBEAT_SECONDS)

    @abstractmethod
    def work(self) -> None:
        """Returns soon after `stop`."""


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
