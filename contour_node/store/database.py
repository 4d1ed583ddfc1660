"""Opening the queue's database, at the current schema."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import DBAPIError

from contour_node.errors import ContourNodeError

SCHEMA_REVISION = "0002"
SQLITE_FILE = "queue.sqlite"
# No association ever waits for a connection, and no error quotes a value.
_POOL: dict[str, Any] = {"pool_size": 5, "max_overflow": -1, "hide_parameters": True}
_MIGRATION_LOCK = 11112
_BUSY_SECONDS = 60


def journal_mode(version: tuple[int, int, int]) -> str:
    """Older SQLite can corrupt a write-ahead log that two processes write and checkpoint."""
    backports = {(3, 44): 6, (3, 50): 7}
    is_fixed = version >= (3, 51, 3) or version[2] >= backports.get(version[:2], 10**6)
    return "WAL" if is_fixed else "TRUNCATE"


def open_database(data_dir: Path, url: str = "") -> Engine:
    """PostgreSQL at the URL, or else SQLite in the data folder."""
    try:
        engine = _postgresql(url) if url else _sqlite(data_dir / SQLITE_FILE)
        _bring_up_to_date(engine, data_dir / "spool")
        return engine
    except DBAPIError as error:
        raise ContourNodeError(
            f"Cannot open the queue: {str(error.orig).splitlines()[0]}"
        ) from error


def _sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, **_POOL)
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _postgresql(url: str) -> Engine:
    try:
        return create_engine(
            make_url(url).set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            **_POOL,
        )
    except ImportError as error:
        raise ContourNodeError(
            "PostgreSQL needs `pip install '.[postgresql]'` in the checkout."
        ) from error


def _bring_up_to_date(engine: Engine, spool: Path) -> None:
    with engine.execution_options(read_only=True).begin() as connection:
        if _revision(connection) == SCHEMA_REVISION:
            return
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            # SQLite alters a table by copying it, and rows that refer to it would prevent that.
            connection.connection.execute("PRAGMA foreign_keys = OFF")
            connection.detach()
        with connection.begin():
            _migrate(connection, spool)


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = (
        None  # so that `_begin_sqlite` alone starts transactions
    )
    connection.execute(
        f"PRAGMA journal_mode = {journal_mode(sqlite3.sqlite_version_info)}"
    )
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


def _migrate(connection: Connection, spool: Path) -> None:
    from alembic import command, config  # noqa: PLC0415 - slow to import, and rarely needed

    if connection.dialect.name == "postgresql":
        connection.execute(
            text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK}
        )
    if (revision := _revision(connection)) > SCHEMA_REVISION:
        raise ContourNodeError(
            f"The queue has format {revision}, and this contour-node knows formats up to "
            f"{SCHEMA_REVISION}: upgrade contour-node."
        )
    settings = config.Config(attributes={"connection": connection, "spool": spool})
    settings.set_main_option("script_location", "contour_node.store:migrations")
    command.upgrade(settings, "head")
