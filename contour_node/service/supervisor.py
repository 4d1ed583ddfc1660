"""All roles on one machine, each in a process that is started again if it dies."""

import ctypes
import json
import logging
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contour_node.config.settings import Settings
from contour_node.errors import REFUSED, ContourNodeError
from contour_node.installation import module_command
from contour_node.service.process import (
    STOP_SIGNALS,
    on_signals,
    prepare_process,
    reread,
)
from contour_node.store.status import NEEDED_ROLES
from contour_node.store.store import open_store

_RESTART_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_log = logging.getLogger(__name__)


@dataclass
class _Child:
    process: "subprocess.Popen[bytes]"
    started_at: float
    is_first: bool


def supervise(settings: Settings, config_file: Path) -> None:
    prepare_process("node")
    store = open_store(settings)  # this migrates, before the roles start
    stopping = threading.Event()
    roles = [*NEEDED_ROLES, "console"] if settings.has_console else NEEDED_ROLES
    children: dict[str, _Child] = {}

    def reload() -> None:
        nonlocal settings
        if new := reread(settings, store, "node"):
            settings = new
            for child in children.values():
                child.process.send_signal(signal.SIGHUP)

    on_signals(STOP_SIGNALS, stopping.set)
    on_signals([signal.SIGHUP], reload)
    children |= {
        role: _start(role, config_file, settings, is_first=True) for role in roles
    }
    try:
        while not stopping.wait(0.1):
            for role, child in children.items():
                status = child.process.poll()
                if status == REFUSED and child.is_first:
                    raise ContourNodeError(f"The {role} could not start.")
                if (
                    status is not None
                    and time.monotonic() > child.started_at + _RESTART_SECONDS
                ):
                    _log.error(
                        "The %s ended with status %s; starting it again", role, status
                    )
                    children[role] = _start(role, config_file, settings, is_first=False)
    finally:
        for child in children.values():
            child.process.terminate()
        for child in children.values():
            child.process.wait()


def _start(role: str, config_file: Path, settings: Settings, is_first: bool) -> _Child:
    """The role gets the settings in force on its standard input, whatever the file now holds."""
    arguments = ("serve", "-c", str(config_file), "--settings-on-stdin", "--role", role)
    process = subprocess.Popen(
        module_command("contour_node", *arguments),
        stdin=subprocess.PIPE,
        preexec_fn=_end_with_parent,  # noqa: PLW1509
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin:  # it may have died already
        process.stdin.write(json.dumps(settings.texts).encode())
    return _Child(process, time.monotonic(), is_first)


def _end_with_parent() -> None:
    """An orphaned listener would keep the port from the next supervisor."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # while it is starting
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
