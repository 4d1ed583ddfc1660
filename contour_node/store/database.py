"""Opening the queue's database, at the current schema."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text

from contour_node.errors import ContourNodeError

SCHEMA_REVISION = "0001"
POOL_SIZE = 20
_BUSY_SECONDS = 60


def journal_mode(version: tuple[int, int, int]) -> str:
    """Older SQLite can corrupt a write-ahead log that two processes write and checkpoint."""
    backports = {(3, 44): 6, (3, 50): 7}
    is_fixed = version >= (3, 51, 3) or version[2] >= backports.get(version[:2], 10**6)
    return "WAL" if is_fixed else "TRUNCATE"


def open_database(data_dir: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(data_dir / "queue.sqlite")),
        connect_args={"timeout": _BUSY_SECONDS},
        pool_size=POOL_SIZE,
        max_overflow=-1,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    with engine.execution_options(read_only=True).begin() as connection:
        is_current = _revision(connection) == SCHEMA_REVISION
    if not is_current:
        with engine.begin() as connection:
            _migrate(connection)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # so that `_begin_sqlite` alone starts transactions
    connection.execute(f"PRAGMA journal_mode = {journal_mode(sqlite3.sqlite_version_info)}")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that turns into a writer fails at once, so writers say so from the start.
    is_reader = connection.get_execution_options().get("read_only")
    connection.exec_driver_sql("BEGIN" if is_reader else "BEGIN IMMEDIATE")


def _revision(connection: Connection) -> str:
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # noqa: PLC0415 - slow to import, and rarely needed

    if (revision := _revision(connection)) > SCHEMA_REVISION:
        raise ContourNodeError(
            f"The queue has format {revision}, and this contour-node knows formats up to "
            f"{SCHEMA_REVISION}: upgrade contour-node."
        )
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "contour_node.store:migrations")
    command.upgrade(settings, "head")
