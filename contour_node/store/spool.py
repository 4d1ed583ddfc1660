"""Received images and finished results on disk.

A file is whole or absent. It is named `KEY.CHECKSUM.dcm`, so it never changes, damage to it
shows, and no DICOM value is ever part of a path. Format 1's files have no checksum.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from contour_node.errors import ContourNodeError
from contour_node.files import (
    Blanks,
    Parts,
    helpers,
    replace_file,
    synced_draft,
    write_once,
)

FORMAT = "1"
_HASH_LENGTH = 32


def key_of(series_uid: str, called_ae: str) -> str:
    return _hashed(f"{called_ae}\\{series_uid}")


def image_key(instance_uid: str) -> str:
    return _hashed(instance_uid)


def key_in(file_name: str) -> str:
    return file_name[:_HASH_LENGTH]


def checksum_in(file_name: str) -> str:
    return file_name.removesuffix(".dcm").partition(".")[2]


def is_intact(path: Path) -> bool:
    """Whether the file is here, and holds the bytes that it was named after."""
    try:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return False
    return checksum.startswith(checksum_in(path.name))


class Spool:
    def __init__(self, root: Path) -> None:
        self.root = root
        marker = root / "format"
        if not marker.exists():
            write_once(marker, FORMAT.encode())
        if (found := marker.read_text().strip()) != FORMAT:
            raise ContourNodeError(
                f"{root} has format {found}, not {FORMAT}: upgrade contour-node."
            )

    def folder(self, key: str) -> Path:
        return self.root / key[:2] / key

    def image_folder(self, key: str) -> Path:
        return self.folder(key) / "images"

    def images(self, key: str) -> list[Path]:
        """The files that are here, oldest first. The queue knows which ones should be."""
        paths = [self.image_folder(key) / name for name in self.image_names(key)]
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns)

    def image_names(self, key: str) -> list[str]:
        try:
            names = os.listdir(self.image_folder(key))  # noqa: PTH208 - paths take ten times as long
        except FileNotFoundError:
            return []
        return [name for name in names if name.endswith(".dcm")]

    def result(self, key: str, name: str) -> Path:
        return self.folder(key) / "results" / name

    def note_arrival(self, key: str, arrival: dict[str, str]) -> None:
        """So that a series can be put back in a queue that has lost it."""
        path, content = self.folder(key) / "arrival.json", json.dumps(arrival).encode()
        if not path.exists() or path.read_bytes() != content:
            replace_file(path, [content])

    def arrivals_except(self, known: Collection[str]) -> Iterator[dict[str, str]]:
        for folder in self.root.glob("??/*"):
            if folder.name not in known and self.image_names(folder.name):
                yield json.loads((folder / "arrival.json").read_bytes())

    def add_image(
        self, key: str, instance_uid: str, parts: Parts, blanks: Blanks
    ) -> str:
        """Returns the file's name, once the file would survive a power cut."""
        folder = self.image_folder(key)
        blank = blanks.take(folder, sum(map(len, parts)))
        return _add_file(folder, image_key(instance_uid), parts, blank)

    def keep_only(self, key: str, names: Collection[str]) -> None:
        for path in self.image_folder(key).glob("*"):
            if path.name not in names:
                path.unlink(missing_ok=True)

    def drop_unfinished(self, key: str) -> None:
        for path in self.image_folder(key).glob("*.partial"):
            path.unlink(missing_ok=True)

    def discard_images(self, key: str) -> None:
        """All at once; `empty_bin` then takes its time."""
        (self.root / "bin").mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            self.image_folder(key).rename(self.root / "bin" / uuid.uuid4().hex)

    def empty_bin(self) -> None:
        for folder in (self.root / "bin").glob("*"):
            shutil.rmtree(folder, ignore_errors=True)

    def add_result(self, key: str, content: bytes) -> str:
        return _add_file(self.folder(key) / "results", uuid.uuid4().hex, [content])

    def add_feedback(self, parts: Parts) -> None:
        replace_file(
            self.root / "feedback" / f"{time.time_ns()}-{uuid.uuid4().hex}.dcm", parts
        )

    def feedback(self) -> list[Path]:
        return sorted((self.root / "feedback").glob("*.dcm"))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[
        :_HASH_LENGTH
    ]


def _add_file(folder: Path, key: str, parts: Parts, blank: Path | None = None) -> str:
    """The checksum is worked out while the disk writes, so the sender does not wait for it."""
    checksum = helpers.submit(_checksum_of, parts)
    with synced_draft(folder, parts, blank) as draft:
        return draft.replace(folder / f"{key}.{checksum.result()}.dcm").name


def _checksum_of(parts: Parts) -> str:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.hexdigest()[:_HASH_LENGTH]
