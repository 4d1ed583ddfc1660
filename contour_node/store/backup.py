"""A consistent copy of a running node's data folder."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import insert, select

from contour_node.errors import ContourNodeError
from contour_node.store.audit_file import export_audit
from contour_node.store.database import SQLITE_FILE
from contour_node.store.schema import Base
from contour_node.store.store import Store


def back_up(store: Store, target: Path) -> None:
    """The queue first: every file that it names was whole before that, and never changes.

    The copy is a data folder with a SQLite queue, and has its name only once it is complete.
    """
    if target.exists() or store.data_dir.resolve() in target.resolve().parents:
        raise ContourNodeError(
            f"{target} must be a new folder, outside the data folder."
        )
    partial = target.with_name(f"{target.name}.partial")
    partial.mkdir(mode=0o750, parents=True)
    (_copy_sqlite if store.engine.dialect.name == "sqlite" else _copy_rows)(
        store, partial
    )
    for name in ("spool", "models", "commissioning", "constancy"):
        for source in (store.data_dir / name).rglob("*"):
            if (
                source.is_file()
                and source.suffix != ".partial"
                and "bin" not in source.parts[-3:]
            ):
                copy = partial / source.relative_to(store.data_dir)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # retention may take it meanwhile
                    shutil.copy2(source, copy)
    for users in store.data_dir.glob("users.json"):
        shutil.copy2(users, partial)
    copied = Store(partial)
    while export_audit(copied):
        pass
    copied.engine.dispose()
    partial.rename(target)


def _copy_sqlite(store: Store, folder: Path) -> None:
    with (
        closing(sqlite3.connect(store.data_dir / SQLITE_FILE, timeout=60)) as source,
        closing(sqlite3.connect(folder / SQLITE_FILE)) as copy,
    ):
        source.backup(copy)


def _copy_rows(store: Store, folder: Path) -> None:
    snapshot = store.engine.execution_options(
        isolation_level="REPEATABLE READ", yield_per=5000
    )
    with snapshot.begin() as source, Store(folder).engine.begin() as copy:
        for table in Base.metadata.sorted_tables:
            for rows in source.execute(select(table)).mappings().partitions():
                copy.execute(insert(table), list(map(dict, rows)))
