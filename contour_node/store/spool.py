"""Received images and finished results on disk. The files are the record of what arrived.

A file is whole or absent, never changes, and is named by a hash, never by a DICOM value.
"""

import hashlib
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from contour_node.errors import ContourNodeError

FORMAT = "1"
_SERIES_PER_FOLDER = 1000


def digest_of(images: Sequence[Path]) -> str:
    return _hashed("".join(sorted(path.name for path in images)))


class Spool:
    def __init__(self, root: Path) -> None:
        self.root = root
        marker = root / "format"
        if not marker.exists():
            _write_once(marker, [FORMAT.encode()])
        if (found := marker.read_text().strip()) != FORMAT:
            raise ContourNodeError(
                f"{root} has format {found}, not {FORMAT}: upgrade contour-node."
            )

    def folder(self, series_id: int) -> Path:
        return self.root / str(series_id // _SERIES_PER_FOLDER) / str(series_id)

    def images(self, series_id: int) -> list[Path]:
        return sorted((self.folder(series_id) / "images").glob("*.dcm"))

    def image_path(self, series_id: int, uid: str) -> Path:
        return self.folder(series_id) / "images" / f"{_hashed(uid)}.dcm"

    def add_image(self, path: Path, parts: Sequence[bytes | memoryview]) -> bool:
        """Returns once the file would survive a power cut; False if the name was taken."""
        return _write_once(path, parts)

    def add_result(self, series_id: int, content: bytes) -> Path:
        path = self.folder(series_id) / "results" / f"{uuid.uuid4().hex}.dcm"
        _write_once(path, [content])
        return path

    def is_result(self, path: Path) -> bool:
        return path.parent.name == "results"


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _write_once(path: Path, parts: Sequence[bytes | memoryview]) -> bool:
    _make_folder(path.parent)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.link(partial, path)  # unlike a rename, this never replaces a file
    except FileExistsError:
        return False
    finally:
        partial.unlink(missing_ok=True)
        sync_folder(path.parent)
    return True


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
