"""What the listener, the worker and the sender have in common."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from contour_node.config.settings import Settings
from contour_node.service.sweeps import Sweeps
from contour_node.store.audit_file import export_audit
from contour_node.store.store import Store

POLL_SECONDS = 0.15
HEARTBEAT_SECONDS = 5.0
ALERT_SECONDS = 10.0
_GRACE_SECONDS = 10  # for the work in hand to finish when a role is told to stop


class Role(ABC):
    """A sweep holds no state: it reads the deadlines in the database, and acts on those due."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store = settings, store
        self.stopping, self.device = threading.Event(), ""
        self._threads: list[threading.Thread] = []
        self.sweeps = Sweeps(store.clock)
        self.every(
            2 * POLL_SECONDS,
            lambda: export_audit(store, self.settings.node.audit_file_mb * 1e6),
        )

    def every(self, seconds: float, sweep: Callable[[], object]) -> None:
        self.sweeps.add(seconds, sweep)

    def run(self) -> None:
        self.sweeps.start()
        try:
            self.work()
        finally:
            self.sweeps.stop()
            export_audit(self.store)

    def stop(self) -> None:
        self.stopping.set()

    def use(self, settings: Settings) -> None:
        """Work in hand goes on with the settings that it began with."""
        self.settings = settings

    def keep_doing(self, step: Callable[[], bool]) -> None:
        """In a thread of its own, until stopped. A step says whether it found anything to do."""
        self._threads.append(
            threading.Thread(target=self._repeat, args=(step,), daemon=True)
        )
        self._threads[-1].start()

    def wait_until_stopped(self) -> None:
        self.stopping.wait()
        for thread in self._threads:
            thread.join(_GRACE_SECONDS / len(self._threads))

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
