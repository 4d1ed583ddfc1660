"""Parsing DICOM without believing the lengths and counts that it claims."""

from copy import deepcopy
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path

from pydicom import Dataset, dcmread, dcmwrite
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag, Tag
from pydicom.uid import ImplicitVRLittleEndian

from contour_node.core.limits import MAX_SLICES
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.errors import HoldError

# An attribute takes two or three reads, so this leaves 300 attributes for each of 5,000 frames.
MAX_READS = 4_000_000

_MAX_BYTES_PER_FRAME = 2**16  # of functional groups; scanners write a few thousand
_DEFERRED_BYTES = 8000  # a longer value stays on disk until it is used
_NOT_IN_A_DATA_SET = (0x0000, 0x0002)  # the groups of commands and of the meta header
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PER_FRAME_GROUPS = Tag("PerFrameFunctionalGroupsSequence")


class _BoundedFile(BufferedReader):
    """Python allocates what a read asks for, so no read may ask for more than the file holds."""

    def __init__(self, path: Path) -> None:
        super().__init__(FileIO(str(path)))
        self.size = path.stat().st_size
        self._reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self._reads += 1
        if self._reads > MAX_READS:
            raise ValueError("it has far more attributes than any scanner writes")
        if size and size > self.size:
            size = self.size
        return BufferedReader.read(self, size)


def read_header(source: Path | bytes) -> Dataset:
    """The data set of a file. Its pixels are read when they are used."""
    if isinstance(source, bytes):  # we encoded it ourselves, so its lengths are true
        return dcmread(BytesIO(source), defer_size=_DEFERRED_BYTES, force=True)
    return _read_file(source)


def encoded_copy(dataset: Dataset) -> bytes:
    """The bytes of a data set's file, in its own transfer syntax or else the default."""
    # Writing decodes and corrects elements in place, so it is given a copy.
    copy = deepcopy(dataset)
    copy.preamble = bytes(128)
    copy.ensure_file_meta()
    copy.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
    for tag in [tag for tag in copy.keys() if tag.group in _NOT_IN_A_DATA_SET]:  # noqa: SIM118
        del copy[tag]
    file = BytesIO()
    dcmwrite(file, copy)
    return file.getvalue()


def _read_file(path: Path) -> Dataset:
    groups_lengths: list[int] = []

    def is_at_frames(tag: BaseTag, _vr: str | None, length: int) -> bool:
        if int(tag) == int(_PER_FRAME_GROUPS):
            groups_lengths.append(length)
        return bool(groups_lengths)

    with _BoundedFile(path) as file:
        header = read_partial(file, is_at_frames, _DEFERRED_BYTES, force=True)
        if groups_lengths:
            _require_few_enough_frames(header, groups_lengths[0])
            file.seek(0)
            header = read_partial(file, None, _DEFERRED_BYTES, force=True)
        if file.tell() > file.size:
            _drop_what_is_not_there(header, file.size)
    return header


def _require_few_enough_frames(header: Dataset, groups_bytes: int) -> None:
    if header.get("SOPClassUID") not in MODALITY_OF_CLASS:
        return
    frames = int(header.get("NumberOfFrames") or 1)
    if frames > MAX_SLICES:
        raise HoldError(
            f"An image has {frames} frames; the limit is {MAX_SLICES} slices."
        )
    if (
        groups_bytes != _UNDEFINED_LENGTH
        and groups_bytes > frames * _MAX_BYTES_PER_FRAME
    ):
        raise HoldError(
            f"An image describes far more frames than the {frames} that it claims."
        )


def _drop_what_is_not_there(header: Dataset, file_size: int) -> None:
    """A value that would end beyond the end of its file counts as missing."""
    for element in list(header.values()):
        is_deferred = isinstance(element, RawDataElement) and element.value is None
        if is_deferred and element.value_tell + element.length > file_size:  # type: ignore[union-attr]
            del header[element.tag]
