"""Periodic work that goes on at its own pace, whatever the wall clock does."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from contour_node.store.clock import Clock

_WATCH_SECONDS = 0.5
_STEP_SECONDS = 1  # NTP slews away a smaller error


class _Every(BaseTrigger):  # type: ignore[misc]
    """Counts from now. An interval trigger would list every run that a step forward skipped."""

    def __init__(self, seconds: float) -> None:
        self._interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, _previous: datetime | None, now: datetime) -> datetime:
        return now + self._interval


class Sweeps:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stopping = threading.Event()
        self.scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )

    def add(self, seconds: float, sweep: Callable[[], object]) -> None:
        self.scheduler.add_job(sweep, _Every(seconds))

    def start(self) -> None:
        lead = self._lead()
        self.scheduler.start()
        threading.Thread(
            target=self._watch_for_steps, args=(lead,), daemon=True
        ).start()

    def stop(self) -> None:
        self._stopping.set()
        self.scheduler.shutdown()

    def _lead(self) -> float:
        return self._clock.steady() - self._clock.wall()

    def _watch_for_steps(self, lead: float) -> None:
        """The scheduler waits for the wall clock, so after a step back it would wait that long."""
        while not self._stopping.wait(_WATCH_SECONDS):
            if abs(self._lead() - lead) > _STEP_SECONDS:
                lead = self._lead()
                for job in self.scheduler.get_jobs():
                    job.modify(next_run_time=datetime.now(UTC))
                self._clock.note_step()
