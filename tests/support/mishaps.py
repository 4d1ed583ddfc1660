"""Mishaps of the machine under a running node: its clock steps, or writing stops."""

import resource
import sqlite3
import struct
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg

from contour_node.store.database import SQLITE_FILE
from tests.support.tools import run_tool


class SteppedClock:
    """The wall clock of the processes that are started with `environment`."""

    def __init__(self, folder):
        self._file = folder / "clock-step"
        self._file.write_bytes(bytes(8))
        source = Path(__file__).with_name("stepped_clock.c")
        library = folder / "stepped_clock.so"
        run_tool("gcc", "-shared", "-fPIC", "-o", library, source)
        self.environment = {
            "LD_PRELOAD": str(library),
            "CLOCK_STEP_FILE": str(self._file),
        }

    def set_ahead(self, seconds):
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", seconds))


@contextmanager
def disk_full(process_ids):
    """Let no write to any file succeed in these processes.

    Unlike a small disk, this needs no root.
    """

    def limit_files_to(size_bytes):
        limits = (size_bytes, resource.RLIM_INFINITY)
        for process_id in process_ids:
            with suppress(ProcessLookupError):
                resource.prlimit(process_id, resource.RLIMIT_FSIZE, limits)

    limit_files_to(0)
    try:
        yield
    finally:
        limit_files_to(resource.RLIM_INFINITY)


@contextmanager
def queue_locked(data_dir, database=""):
    """Hold the lock that a writer needs, in PostgreSQL or else in SQLite."""
    if database:
        with psycopg.connect(database) as connection:
            connection.execute("LOCK TABLE series IN EXCLUSIVE MODE")
            yield
    else:
        with closing(sqlite3.connect(data_dir / SQLITE_FILE, timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
