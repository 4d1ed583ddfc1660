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
from contour_node.node.process import on_stop_signal, prepare_process
from contour_node.store.store import open_store

ROLES = ("listener", "worker", "sender")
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
    open_store(settings).engine.dispose()  # migrate once, before the roles start
    stopping = threading.Event()
    on_stop_signal(stopping.set)
    children = {role: _start(role, config_file, is_first=True) for role in ROLES}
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
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
