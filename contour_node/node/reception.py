"""What one association brings: images into the spool, other objects into the audit trail."""

import logging
import shutil
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pydicom.uid import UID, RTStructureSetStorage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from sqlalchemy.exc import SQLAlchemyError

from contour_node.config.sections import NodeKeys
from contour_node.errors import HoldError
from contour_node.imaging.image import Image, holding_on_damage, text_of
from contour_node.imaging.parsing import MAX_SLICES
from contour_node.imaging.pixels import same_content
from contour_node.imaging.syntaxes import MODALITY_OF_CLASS
from contour_node.store.intake import Arrival, Intake, OpenFeed
from contour_node.store.store import Store

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
MAX_IMAGES = 4 * MAX_SLICES  # a 4D series gets in, so that it is held with its real reason

_WANTED = [Tag(key) for key in ("SOPClassUID", "SOPInstanceUID", "PatientID", "SeriesInstanceUID")]
_MAX_TEXT = 64
_INSTANCE_UID_TAG = b"\x02\x00\x03\x00UI"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Peer:
    calling_ae: str
    called_ae: str
    host: str

    def __str__(self) -> str:
        return f"{self.calling_ae}@{self.host}"


@dataclass(frozen=True)
class Incoming:
    sop_class: UID
    uid: UID
    syntax: UID
    data: BytesIO


@dataclass
class _Stream:
    feed: OpenFeed
    stored: int
    brought: set[str] = field(default_factory=set)
    is_clean: bool = True


class _NoRoomError(Exception):
    pass


class Reception:
    def __init__(self, store: Store, intake: Intake, peer: Peer, node: NodeKeys) -> None:
        self._store, self._intake, self._peer = store, intake, peer
        self._reserve_bytes = node.min_free_gb * 1e9
        self._is_feedback = peer.called_ae.upper() == (node.feedback_ae or "").upper()
        self._streams: dict[str, _Stream] = {}
        self._discarded: Counter[tuple[str, str, str]] = Counter()
        self._refused: Counter[str] = Counter()
        self._lost_unknown_image = False
        self._lock = threading.Lock()

    @property
    def feed_ids(self) -> list[int]:
        return [stream.feed.id for stream in list(self._streams.values())]

    def take(self, incoming: Incoming) -> int:
        """The C-STORE status. Success for an image means that it is safely on disk."""
        is_image, series_uid = incoming.sop_class in MODALITY_OF_CLASS, ""
        with self._lock:
            try:
                series_uid, patient_id = _identify(incoming, is_image)
                if is_image and not self._is_feedback:
                    self._keep(incoming, series_uid, patient_id)
                elif self._is_feedback and incoming.sop_class == RTStructureSetStorage:
                    self._require_room(incoming)
                    self._store.spool.add_feedback(
                        [_file_header(incoming), incoming.data.getbuffer()]
                    )
                else:
                    self._discarded[patient_id, series_uid, incoming.sop_class.name] += 1
            except HoldError as error:
                status, reason = CANNOT_UNDERSTAND, str(error)
            except _NoRoomError as error:
                status, reason = OUT_OF_RESOURCES, str(error)
            except Exception as error:
                _log.exception("Cannot store an image from %s", self._peer)
                cause = "the queue failed" if isinstance(error, SQLAlchemyError) else error
                status, reason = OUT_OF_RESOURCES, f"The image could not be stored: {cause}."
            else:
                return SUCCESS
            self._refused[reason] += 1
            if series_uid in self._streams:
                self._streams[series_uid].is_clean = False
            elif is_image:
                self._lost_unknown_image = True
            return status

    def close(self, was_released: bool) -> None:
        with self._lock:
            while self._streams:
                _, stream = self._streams.popitem()
                is_clean = was_released and stream.is_clean and not self._lost_unknown_image
                self._intake.close_feed(stream.feed, len(stream.brought), is_clean)
            for (patient_id, series_uid, kind), count in self._discarded.items():
                about = {"patient_id": patient_id, "series_uid": series_uid, "peer": self._peer}
                reason = f"{kind} is not {'a structure set' if self._is_feedback else 'CT or MR'}."
                self._store.record("discarded", **about, instances=count, reason=reason)
            for reason, count in self._refused.most_common(10):
                self._store.record("refused", peer=self._peer, instances=count, reason=reason)

    def _keep(self, incoming: Incoming, series_uid: str, patient_id: str) -> None:
        spool, peer = self._store.spool, self._peer
        if series_uid not in self._streams:
            modality = MODALITY_OF_CLASS[incoming.sop_class]
            feed = self._intake.open_feed(
                Arrival(
                    series_uid,
                    peer.called_ae.upper(),
                    peer.calling_ae,
                    peer.host,
                    patient_id,
                    modality,
                )
            )
            self._streams[series_uid] = _Stream(feed, len(spool.images(feed.key)))
        stream, data = self._streams[series_uid], incoming.data.getbuffer()
        self._require_room(incoming)
        if stream.stored >= MAX_IMAGES:
            raise _NoRoomError(f"The series has more than {MAX_IMAGES} images.")
        parts: list[bytes | memoryview] = [_file_header(incoming), data]
        path = spool.image_path(stream.feed.key, incoming.uid)
        stream.stored += spool.add_image(path, parts) or self._keep_if_different(path, parts)
        stream.brought.add(path.name)

    def _require_room(self, incoming: Incoming) -> None:
        free_bytes = shutil.disk_usage(self._store.spool.root).free
        if free_bytes - incoming.data.getbuffer().nbytes < self._reserve_bytes:
            raise _NoRoomError("The disk is nearly full.")

    def _keep_if_different(self, first: Path, parts: list[bytes | memoryview]) -> bool:
        """Both versions of one UID are kept, and reading the series then holds it."""
        content, versions = b"".join(parts), list(first.parent.glob(f"{first.stem}*.dcm"))
        if any(version.read_bytes() == content for version in versions):
            return False
        trial = first.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            trial.write_bytes(content)
            if any(_shows_the_same(version, trial) for version in versions):
                return False
        finally:
            trial.unlink(missing_ok=True)
        return self._store.spool.add_image(first.with_stem(f"{first.stem}-{trial.stem}"), parts)


def _file_header(incoming: Incoming) -> bytes:
    uid = incoming.uid.encode("latin-1", "replace")
    header = _blank_header(incoming.sop_class, incoming.syntax, len(uid))
    start = header.index(_INSTANCE_UID_TAG) + 8
    return header[:start] + uid + header[start + len(uid) :]


@lru_cache
def _blank_header(sop_class: UID, syntax: UID, uid_length: int) -> bytes:
    """pydicom takes a tenth of an image's whole time to encode one."""
    blank = UID("1" * uid_length)
    meta = create_file_meta(sop_class_uid=sop_class, sop_instance_uid=blank, transfer_syntax=syntax)
    return b"\0" * 128 + b"DICM" + encode_file_meta(meta)


def _shows_the_same(first: Path, second: Path) -> bool:
    try:
        return same_content(Image.read(first), Image.read(second))
    except HoldError:
        return False


def _identify(incoming: Incoming, is_image: bool) -> tuple[str, str]:
    """Series UID and patient ID, from the start of the data set alone."""
    incoming.data.seek(0)
    with holding_on_damage("The data set cannot be read"):
        header: Dataset = read_dataset(
            incoming.data,
            incoming.syntax.is_implicit_VR,
            incoming.syntax.is_little_endian,
            stop_when=lambda tag, _vr, _length: tag > _WANTED[-1],
            specific_tags=[*_WANTED],
        )
        sop_class, uid, patient_id, series_uid = (
            text_of(header, tag).replace("\0", "") for tag in _WANTED
        )
    if is_image and (sop_class, uid) != (incoming.sop_class, incoming.uid):
        raise HoldError("The data set's SOP class or instance UID differs from the command's.")
    if is_image and not 0 < len(series_uid) <= _MAX_TEXT:
        raise HoldError("The image has no valid SeriesInstanceUID.")
    return series_uid[:_MAX_TEXT], patient_id[:_MAX_TEXT]
