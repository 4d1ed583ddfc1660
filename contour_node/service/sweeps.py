"""Periodic work that goes on at its own pace, whatever the wall clock does."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from contour_node.store.clock import Clock

_WATCH_SECONDS = 0.5
_MIN_STEP_SECONDS = 1  # NTP slews away a smaller error


class _IntervalFromNow(BaseTrigger):  # type: ignore[misc]
    """Fires a fixed time from now.

    APScheduler's own interval trigger counts from the last run, so it would list
    every run that a forward step of the wall clock has skipped.
    """

    def __init__(self, seconds: float) -> None:
        self._interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, _previous: datetime | None, now: datetime) -> datetime:
        return now + self._interval


class Sweeps:
    """Runs functions at their intervals, in threads of the scheduler's."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stopping = threading.Event()
        self.scheduler = BackgroundScheduler(
            timezone=UTC,
            job_defaults={
                "misfire_grace_time": None,  # a sweep runs however late it is
                "coalesce": True,  # but only once for all the runs that it missed
            },
        )

    def add(self, seconds: float, sweep: Callable[[], object]) -> None:
        self.scheduler.add_job(sweep, _IntervalFromNow(seconds))

    def start(self) -> None:
        offset_seconds = self._clock_offset_seconds()
        self.scheduler.start()
        watcher = threading.Thread(
            target=self._watch_for_steps,
            args=[offset_seconds],
            daemon=True,
        )
        watcher.start()

    def stop(self) -> None:
        self._stopping.set()
        self.scheduler.shutdown()

    def _clock_offset_seconds(self) -> float:
        """How far the steady time is ahead. This jumps when the wall clock is set."""
        return self._clock.steady() - self._clock.wall()

    def _watch_for_steps(self, offset_seconds: float) -> None:
        """Run every sweep at once when the wall clock has stepped.

        The scheduler goes by the wall clock, so after a step back it would stand
        still for as long as the step was.
        """
        while not self._stopping.wait(_WATCH_SECONDS):
            step_seconds = self._clock_offset_seconds() - offset_seconds
            if abs(step_seconds) <= _MIN_STEP_SECONDS:
                continue
            offset_seconds = self._clock_offset_seconds()
            for sweep in self.scheduler.get_jobs():
                sweep.modify(next_run_time=datetime.now(UTC))
            self._clock.note_step()
