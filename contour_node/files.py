"""Writing files so that they are whole or absent, also after a power cut.

The content goes into a draft beside the file, and the draft gets the file's name only
once it is safely on disk.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from contour_node.errors import ContourNodeError

# The content of a file, in parts that need not be joined in memory.
Parts = Sequence[bytes | memoryview]

DRAFT_SUFFIX = ".partial"
_USUAL_MODE = 0o666  # which the umask then narrows


def replace_file(path: Path, parts: Parts, *, mode: int = _USUAL_MODE) -> None:
    """Write a file, or replace it in one step. It has `mode` from its first byte on."""
    with synced_draft(path.parent, parts, mode=mode) as draft:
        draft.replace(path)


def write_once(path: Path, content: bytes) -> None:
    """Write a file unless it exists. Of several processes, the first one wins."""
    with (
        synced_draft(path.parent, [content]) as draft,
        suppress(FileExistsError),
    ):
        os.link(draft, path)


@contextmanager
def synced_draft(
    folder: Path,
    parts: Parts,
    *,
    blank: Path | None = None,
    mode: int = _USUAL_MODE,
) -> Iterator[Path]:
    """Yield a file that is safely on disk, for the caller to give its real name.

    The draft is a new file with `mode`, or else `blank`, which is overwritten.
    """
    draft = blank or new_draft_path(folder)
    try:
        if blank:
            file: BinaryIO = blank.open("r+b")
        else:
            file = _create_file(draft, mode)
        with file:
            file.writelines(parts)
            file.truncate()  # a blank may be longer than the content
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(folder)


def new_draft_path(folder: Path) -> Path:
    """Return an unused name for a draft, and make its folder if need be."""
    _make_folder(folder)
    return folder / f"{uuid.uuid4().hex}{DRAFT_SUFFIX}"


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_output_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a name for an output file that cannot work, or would destroy an input."""
    folder = path.absolute().parent
    if path.is_dir() or not folder.is_dir():
        raise ContourNodeError(
            f"Cannot write {path}: name a file in a folder that exists."
        )
    if not path.exists():
        return
    if any(path.samefile(image) for image in inputs):
        raise ContourNodeError(f"{path} is one of the images: choose another name.")


def _create_file(path: Path, mode: int) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, mode)
    return os.fdopen(descriptor, "wb")


def _make_folder(folder: Path) -> None:
    """Make a folder and its parents, so that each survives a power cut."""
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir(exist_ok=True)
    sync_folder(folder.parent)
