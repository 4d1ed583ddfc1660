"""The two kinds of time: the wall clock for people, and a steady one for deadlines.

The wall clock steps when NTP or an administrator corrects it. A step must neither end a wait
nor prolong one, so every deadline and lease is in steady seconds. They begin equal to the wall
clock, and then only count the time that passes.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from contour_node.files import replace_file, write_once

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Clock(Protocol):
    def wall(self) -> float: ...

    def steady(self) -> float: ...

    def note_step(self) -> None:
        """To be called when the wall clock has stepped."""


class SystemClock:
    """All processes of a machine share one offset to its monotonic clock, until it reboots."""

    def __init__(self, run_dir: Path) -> None:
        # How far the steady time is ahead of the wall clock, for machines that start later.
        self._lead_file = run_dir / "clock-lead"
        offset_file = run_dir / f"clock-{_BOOT_ID.read_text().strip()}"
        self._offset = time.time() + _number_in(self._lead_file, 0) - time.monotonic()
        if not offset_file.exists():
            with suppress(OSError):  # a command must still work when the disk is full
                write_once(offset_file, str(self._offset).encode())
        self._offset = _number_in(offset_file, self._offset)

    def wall(self) -> float:
        return time.time()

    def steady(self) -> float:
        return time.monotonic() + self._offset

    def note_step(self) -> None:
        with suppress(OSError):
            replace_file(self._lead_file, [str(self.steady() - self.wall()).encode()])


def _number_in(path: Path, default: float) -> float:
    return float(path.read_text()) if path.exists() else default
