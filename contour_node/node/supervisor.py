"""All roles on one machine, each in a process that is started again if it dies."""

import ctypes
import logging
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from contour_node.config.settings import Settings
from contour_node.errors import REFUSED, ContourNodeError
from contour_node.node.process import STOP_SIGNALS, on_signals, prepare_process, reread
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
    store, stopping = open_store(settings), threading.Event()  # migrates, before the roles start
    roles = (*NEEDED_ROLES, *["console"] * settings.has_console)
    children: dict[str, _Child] = {}

    def reload() -> None:
        if reread(settings, store, "node"):
            for child in children.values():
                child.process.send_signal(signal.SIGHUP)

    on_signals(STOP_SIGNALS, stopping.set)
    on_signals([signal.SIGHUP], reload)
    children |= {role: _start(role, config_file, is_first=True) for role in roles}
    try:
        while not stopping.wait(0.1):
            for role, child in children.items():
                status = child.process.poll()
                if status == REFUSED and child.is_first:
                    raise ContourNodeError(f"The {role} could not start.")
                if status is not None and time.monotonic() > child.started_at + _RESTART_SECONDS:
                    _log.error("The %s ended with status %s; starting it again", role, status)
                    children[role] = _start(role, config_file, is_first=False)
    finally:
        for child in children.values():
            child.process.terminate()
        for child in children.values():
            child.process.wait()


def _start(role: str, config_file: Path, is_first: bool) -> _Child:
    command = [
        sys.executable,
        "-m",
        "contour_node",
        "serve",
        "-c",
        str(config_file),
        "--role",
        role,
    ]
    process = subprocess.Popen(command, preexec_fn=_end_with_parent)  # noqa: PLW1509
    return _Child(process, time.monotonic(), is_first)


def _end_with_parent() -> None:
    """An orphaned listener would keep the port from the next supervisor."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # while it is starting
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
