"""One object as it comes off the network: whose it is, and the header that makes it a file."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any, TypeGuard

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from contour_node.dicom.instance import filed_text, number_of
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.files import Parts

MAX_UID_LENGTH = 64
_MAX_VALUE_BYTES = 2**16
_MAX_READS = 200_000  # before InstanceNumber, where scanners need a few hundred
_INSTANCE_UID_TAG = b"\x02\x00\x03\x00UI"
_WANTED = [
    Tag(keyword)
    for keyword in (
        "ImageType",
        "SOPClassUID",
        "SOPInstanceUID",
        "PatientID",
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "InstanceNumber",
    )
]
_OWN_TAGS = (Tag("SOPInstanceUID"), Tag("InstanceNumber"))
_LAST_WANTED = int(_WANTED[-1])
_SINGLE_SLICE_CLASSES = {uid for uid in MODALITY_OF_CLASS if "Enhanced" not in uid.name}


@dataclass(frozen=True)
class Identity:
    """What the start of a data set says. A value that could not be read is empty."""

    sop_class: str
    uid: str
    patient_id: str
    study_uid: str
    series_uid: str
    number: int | None  # of a single slice that is not a localizer
    is_damaged: bool


@dataclass(frozen=True)
class Incoming:
    sop_class: UID  # these two are the command's
    uid: UID
    syntax: UID
    data: BytesIO

    @property
    def is_image(self) -> bool:
        return self.sop_class in MODALITY_OF_CLASS

    def identify(self) -> Identity:
        """As much as can be read, since even a damaged image says which series has lost it."""
        elements, is_damaged = self._read_start()
        own = Dataset({tag: elements.pop(tag) for tag in _OWN_TAGS if tag in elements})
        # Where an attribute lies in the data set differs from image to image, and means nothing.
        shared = _shared_texts(
            tuple(each._replace(value_tell=0) for each in elements.values())
        )
        is_slice = self.sop_class in _SINGLE_SLICE_CLASSES and not shared.is_localizer
        return Identity(
            sop_class=shared.sop_class,
            uid=_readable_text(own, "SOPInstanceUID"),
            patient_id=shared.patient_id,
            study_uid=shared.study_uid,
            series_uid=shared.series_uid,
            number=number_of(own) if is_slice else None,
            is_damaged=is_damaged,
        )

    def as_file(self) -> Parts:
        uid = self.uid.encode("latin-1", "replace")
        header = _blank_header(self.sop_class, self.syntax, len(uid))
        start = header.index(_INSTANCE_UID_TAG) + 8
        return [
            header[:start] + uid + header[start + len(uid) :],
            self.data.getbuffer(),
        ]

    def _read_start(self) -> tuple[dict[BaseTag, Any], bool]:
        """The wanted attributes up to the first damage, and whether there was any."""
        elements: dict[BaseTag, RawDataElement] = {}
        try:
            for element in data_element_generator(
                _Budgeted(self.data),  # type: ignore[arg-type]
                _is_implicit(self.data, self.syntax),
                self.syntax.is_little_endian,
                stop_when=_is_past_wanted,
                specific_tags=[*_WANTED],
            ):
                if not _is_sound(element):
                    return elements, True
                elements[element.tag] = element
        except Exception:  # a parser raises nearly every kind on a damaged data set
            return elements, True
        return elements, False


@dataclass(frozen=True)
class _Shared:
    sop_class: str
    patient_id: str
    study_uid: str
    series_uid: str
    is_localizer: bool


@lru_cache
def _shared_texts(elements: tuple[RawDataElement, ...]) -> _Shared:
    """These are the same for all images of a series, and decoding them takes a while."""
    header = Dataset({element.tag: element for element in elements})
    series_uid = _readable_text(header, "SeriesInstanceUID", MAX_UID_LENGTH + 1)
    return _Shared(
        sop_class=_readable_text(header, "SOPClassUID"),
        patient_id=_readable_text(header, "PatientID"),
        study_uid=_readable_text(header, "StudyInstanceUID"),
        series_uid=series_uid if len(series_uid) <= MAX_UID_LENGTH else "",
        is_localizer="LOCALIZER"
        in _readable_text(header, "ImageType", _MAX_VALUE_BYTES).upper(),
    )


class _Budgeted:
    """A data set of millions of tiny items would keep the listener parsing for minutes."""

    def __init__(self, data: BytesIO) -> None:
        data.seek(0)
        self.seek = data.seek
        self.tell = data.tell
        self._data = data
        self._reads = 0

    def read(self, size: int = -1) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            raise ValueError("too many attributes")
        return self._data.read(size)


def _is_implicit(data: BytesIO, syntax: UID) -> bool:
    """Old archives send a data set as they stored it, whichever syntax was agreed."""
    first_vr = bytes(data.getbuffer()[4:6])
    return (
        not (first_vr.isalpha() and first_vr.isupper())
        if first_vr
        else syntax.is_implicit_VR
    )


def _is_sound(element: RawDataElement | DataElement) -> TypeGuard[RawDataElement]:
    """Whether it is a plain value of a sensible length, and all there."""
    if not isinstance(element, RawDataElement):
        return False
    return element.length == len(element.value or b"") <= _MAX_VALUE_BYTES


def _is_past_wanted(tag: BaseTag, _vr: str | None, _length: int) -> bool:
    return int(tag) > _LAST_WANTED


def _readable_text(header: Dataset, keyword: str, limit: int = MAX_UID_LENGTH) -> str:
    with suppress(Exception):
        return filed_text(header, keyword, limit)
    return ""


@lru_cache
def _blank_header(sop_class: UID, syntax: UID, uid_length: int) -> bytes:
    """pydicom takes a tenth of an image's whole time to encode one."""
    blank = UID("1" * uid_length)
    meta = create_file_meta(
        sop_class_uid=sop_class, sop_instance_uid=blank, transfer_syntax=syntax
    )
    return b"\0" * 128 + b"DICM" + encode_file_meta(meta)
