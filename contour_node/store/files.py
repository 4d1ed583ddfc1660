"""Writing files so that they are whole or absent, also after a power cut."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

Parts = Sequence[bytes | memoryview]


def replace_file(path: Path, parts: Parts) -> None:
    with _synced_draft(path, parts) as draft:
        draft.replace(path)


def write_once(path: Path, content: bytes) -> None:
    """Of several processes that write the same file, the first one wins."""
    with _synced_draft(path, [content]) as draft, suppress(FileExistsError):
        os.link(draft, path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _synced_draft(path: Path, parts: Parts) -> Iterator[Path]:
    _make_folder(path.parent)
    draft = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
