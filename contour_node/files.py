"""Writing files so that they are whole or absent, also after a power cut."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from contour_node.errors import ContourNodeError

Parts = Sequence[bytes | memoryview]

helpers = ThreadPoolExecutor()  # for work that can be done while the disk is busy
_MAX_BLANK_BYTES = 4 * 2**20


def replace_file(path: Path, parts: Parts) -> None:
    with synced_draft(path.parent, parts) as draft:
        draft.replace(path)


def write_once(path: Path, content: bytes) -> None:
    """Of several processes that write the same file, the first one wins."""
    with synced_draft(path.parent, [content]) as draft, suppress(FileExistsError):
        os.link(draft, path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def synced_draft(
    folder: Path, parts: Parts, blank: Path | None = None
) -> Iterator[Path]:
    """Yields a file that is safely on disk, for the caller to give its real name."""
    draft = blank or _new_draft(folder)
    try:
        with draft.open("r+b" if blank else "xb") as file:
            file.writelines(parts)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(folder)


class Blanks:
    """Makes the file for a sender's next image while the disk is still syncing this one.

    Overwriting a file takes much less time than creating and filling one.
    """

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._next: Future[Path] | None = None

    def take(self, folder: Path, size: int) -> Path | None:
        """None until two images in a row have gone to this folder."""
        if folder != self._folder:
            self.discard()
            self._folder = folder
            return None
        blank = self._finished_blank()
        self._next = helpers.submit(_make_blank, folder, min(size, _MAX_BLANK_BYTES))
        return blank

    def discard(self) -> None:
        if blank := self._finished_blank():
            blank.unlink(missing_ok=True)

    def _finished_blank(self) -> Path | None:
        future, self._next = self._next, None
        return future.result() if future and not future.exception() else None


def _make_blank(folder: Path, size: int) -> Path:
    blank = _new_draft(folder)
    blank.write_bytes(bytes(size))
    return blank


def _new_draft(folder: Path) -> Path:
    _make_folder(folder)
    return folder / f"{uuid.uuid4().hex}.partial"


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def require_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a name for an output file that cannot work, or would destroy an input."""
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise ContourNodeError(
            f"Cannot write {path}: name a file in a folder that exists."
        )
    if path.exists() and any(path.samefile(each) for each in inputs):
        raise ContourNodeError(f"{path} is one of the images: choose another name.")
