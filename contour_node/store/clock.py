"""The two kinds of time: the wall clock for people, and a steady one for deadlines.

The wall clock steps when NTP or an administrator corrects it. A step must neither end a
wait nor prolong one, so every deadline and lease is in steady seconds. They begin equal
to the wall clock, and then only count the time that passes.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from contour_node.files import replace_file, write_once

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Clock(Protocol):
    def wall(self) -> float:
        """Return the seconds since 1970, as the machine has them now."""

    def steady(self) -> float:
        """Return the time in seconds on a clock that never steps."""

    def note_step(self) -> None:
        """Take note that the wall clock has stepped."""


class SystemClock:
    """The machine's clocks. Steady time is its monotonic clock plus an offset.

    All processes of a machine share one offset, through a file, until it reboots.
    """

    def __init__(self, run_dir: Path) -> None:
        # This file says how far the steady time is ahead of the wall clock, for
        # machines that start later.
        self._lead_file = run_dir / "clock-lead"
        boot_id = _BOOT_ID.read_text().strip()
        offset_file = run_dir / f"clock-{boot_id}"

        lead_seconds = _read_number(self._lead_file, default=0)
        steady_now = time.time() + lead_seconds
        offset = steady_now - time.monotonic()
        if not offset_file.exists():
            with suppress(OSError):  # a command must still work when the disk is full
                write_once(offset_file, str(offset).encode())

        # The offset that counts is that of the first process to write one.
        self._offset = _read_number(offset_file, default=offset)

    def wall(self) -> float:
        return time.time()

    def steady(self) -> float:
        return time.monotonic() + self._offset

    def note_step(self) -> None:
        lead_seconds = self.steady() - self.wall()
        content = str(lead_seconds).encode()
        with suppress(OSError):
            replace_file(self._lead_file, [content])


def format_utc(wall_time: float, timespec: str = "seconds") -> str:
    """Write a time of the wall clock as in `2026-03-01T09:30:00+00:00`."""
    moment = datetime.fromtimestamp(wall_time, UTC)
    return moment.isoformat(timespec=timespec)


def _read_number(path: Path, default: float) -> float:
    if not path.exists():
        return default
    return float(path.read_text())
