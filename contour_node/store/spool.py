"""Received images and finished results on disk. The files are the record of what arrived.

A file is whole or absent, never changes, and is named by a hash, never by a DICOM value.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from contour_node.errors import ContourNodeError

FORMAT = "1"


def key_of(series_uid: str, called_ae: str) -> str:
    return _hashed(f"{called_ae}\\{series_uid}")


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

    def folder(self, key: str) -> Path:
        return self.root / key[:2] / key

    def images(self, key: str) -> list[Path]:
        return sorted((self.folder(key) / "images").glob("*.dcm"))

    def image_path(self, key: str, uid: str) -> Path:
        return self.folder(key) / "images" / f"{_hashed(uid)}.dcm"

    def note_arrival(self, key: str, arrival: dict[str, str]) -> None:
        """So that a series can be put back in a queue that has lost it."""
        if not (path := self.folder(key) / "arrival.json").exists():
            _write_once(path, [json.dumps(arrival).encode()])

    def arrivals_except(self, known: Collection[str]) -> Iterator[dict[str, str]]:
        for folder in self.root.glob("??/*"):
            if folder.name not in known and self.images(folder.name):
                yield json.loads((folder / "arrival.json").read_bytes())

    def drop_unfinished(self, key: str) -> None:
        for path in (self.folder(key) / "images").glob("*.partial"):
            path.unlink(missing_ok=True)

    def discard_images(self, key: str) -> None:
        """All at once; `empty_bin` then takes its time."""
        (self.root / "bin").mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            (self.folder(key) / "images").rename(self.root / "bin" / uuid.uuid4().hex)

    def empty_bin(self) -> None:
        for folder in (self.root / "bin").glob("*"):
            shutil.rmtree(folder, ignore_errors=True)

    def add_image(self, path: Path, parts: Sequence[bytes | memoryview]) -> bool:
        """Returns once the file would survive a power cut; False if the name was taken."""
        return _write_once(path, parts)

    def add_result(self, key: str, content: bytes) -> Path:
        path = self.folder(key) / "results" / f"{uuid.uuid4().hex}.dcm"
        _write_once(path, [content])
        return path

    def add_feedback(self, parts: Sequence[bytes | memoryview]) -> None:
        _write_once(self.root / "feedback" / f"{time.time_ns()}-{uuid.uuid4().hex}.dcm", parts)

    def feedback(self) -> list[Path]:
        return sorted((self.root / "feedback").glob("*.dcm"))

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
