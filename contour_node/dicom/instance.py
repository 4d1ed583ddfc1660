"""One DICOM file: whose it is, and where its frames lie."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian

from contour_node.core.modality import Modality
from contour_node.dicom.parsing import encoded_copy, read_header
from contour_node.dicom.syntaxes import MODALITY_OF_CLASS
from contour_node.errors import ContourNodeError, HoldError

MAX_SIDE_PIXELS = 4096
MAX_COORDINATE_MM = 100_000

IDENTITY = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
)
# Every result repeats these from its images, and has them empty where the images lack them.
COPIED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)
COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")
_REQUIRED_UIDS = (
    "SOPInstanceUID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
)
_NOT_HOUNSFIELD = {"ED", "EDW", "Z_EFF", "MGML", "PCT"}


@dataclass(frozen=True)
class Frame:
    """One plane of pixels. Frames that lie alike and are scaled alike are equal."""

    image: Instance = field(compare=False)
    index: int
    position_lps: tuple[float, ...]
    cosines: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    thickness_mm: float  # 0 where unknown
    slope: float
    intercept: float
    z_text: str = field(compare=False)


@dataclass(frozen=True, eq=False)
class Instance:
    """One DICOM object, such as an image, a structure set or a dose."""

    source: Path | bytes  # its file, or the same content in memory
    header: Dataset

    @classmethod
    def read(cls, source: Path | bytes) -> Instance:
        what = f"The file {source.name}" if isinstance(source, Path) else "A data set"
        with holding_on_damage(f"{what} cannot be read"):
            header = read_header(source)
        # The oldest files have no meta header, and then this is the standard's default.
        header.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
        return cls(source, header)

    @classmethod
    def of(cls, dataset: Dataset) -> Instance:
        """Take a copy of a data set in memory, by encoding it as its file would be."""
        with holding_on_damage("A data set cannot be encoded"):
            content = encoded_copy(dataset)
        return cls.read(content)

    def __str__(self) -> str:
        number = self.text("InstanceNumber")
        return f"image {number or self.uid or Path(self.name).name}"

    @property
    def name(self) -> str:
        """What a message calls it."""
        if isinstance(self.source, Path):
            return str(self.source)
        return f"data set {self.uid}".strip()

    @property
    def path(self) -> Path:
        """Its file, for code that only ever meets files."""
        assert isinstance(self.source, Path), f"{self.name} is only in memory"
        return self.source

    def read_again(self, **options: Any) -> Dataset:
        """A data set of the caller's own, so that this one stays small and unchanged."""
        file = self.source if isinstance(self.source, Path) else BytesIO(self.source)
        return dcmread(file, force=True, **options)

    def text(self, keyword: str) -> str:
        return text_of(self.header, keyword)

    def plain_text(self, keyword: str) -> str:
        """Without the trailing separators that some systems add to a name."""
        return self.text(keyword).rstrip("^= ")

    @property
    def number(self) -> int | None:
        return number_of(self.header)

    @property
    def is_lossy(self) -> bool:
        return self.text("LossyImageCompression") == "01"

    @property
    def uid(self) -> str:
        return self.text("SOPInstanceUID")

    @property
    def modality(self) -> Modality | None:
        """None for any object that is not a CT or MR image."""
        return MODALITY_OF_CLASS.get(self.header.get("SOPClassUID", ""))

    @property
    def is_multiframe(self) -> bool:
        return "PerFrameFunctionalGroupsSequence" in self.header

    @property
    def is_localizer(self) -> bool:
        return "LOCALIZER" in self.text("ImageType").upper()

    def frames(self) -> list[Frame]:
        with holding_on_damage(f"The header of {self} is damaged"):
            self._require_usable()
            own_groups = self.header.get("PerFrameFunctionalGroupsSequence") or [
                Dataset()
            ]
            if len(own_groups) != int(self.header.get("NumberOfFrames") or 1):
                raise HoldError(f"Not every frame of {self} has a position.")
            return [
                self._frame(index, groups) for index, groups in enumerate(own_groups)
            ]

    def _require_usable(self) -> None:
        for keyword in _REQUIRED_UIDS:
            if not self.text(keyword):
                raise HoldError(
                    f"Contours cannot be tied to {self}, which has no {keyword}."
                )
        if not self.text("PhotometricInterpretation").startswith("MONOCHROME"):
            raise HoldError(
                f"The pixels of {self} are not grey values; the file may be cut short."
            )
        if not all(
            1 < side <= MAX_SIDE_PIXELS
            for side in (self.header.Rows, self.header.Columns)
        ):
            raise HoldError(
                f"The sides of {self} are not 2 to {MAX_SIDE_PIXELS} pixels long."
            )

    def _frame(self, index: int, own_groups: Dataset) -> Frame:
        shared_groups = self.header.get("SharedFunctionalGroupsSequence") or []

        def find(group: str, keyword: str, default: Any = None) -> Any:
            items = [
                item
                for each in (own_groups, *shared_groups)
                for item in each.get(group, [])
            ]
            for holder in (*items, self.header):
                if (value := holder.get(keyword)) not in (None, ""):
                    return value
            if default is None:
                raise HoldError(f"The header of {self} has no {keyword}.")
            return default

        is_ct, rescale = self.modality == "CT", "PixelValueTransformationSequence"
        if is_ct and (unit := find(rescale, "RescaleType", "HU")) in _NOT_HOUNSFIELD:
            raise HoldError(
                f"The values of {self} are in {unit}, not Hounsfield units."
            )
        position = find("PlanePositionSequence", "ImagePositionPatient")
        thickness_mm = abs(float(find("PixelMeasuresSequence", "SliceThickness", 0)))
        frame = Frame(
            self,
            index,
            tuple(map(float, position)),
            tuple(
                map(float, find("PlaneOrientationSequence", "ImageOrientationPatient"))
            ),
            tuple(map(float, find("PixelMeasuresSequence", "PixelSpacing"))),
            thickness_mm if np.isfinite(thickness_mm) else 0,
            float(find(rescale, "RescaleSlope", None if is_ct else 1)),
            float(find(rescale, "RescaleIntercept", None if is_ct else 0)),
            str(position[2]).strip(),
        )
        _require_possible(frame)
        return frame


def text_of(header: Dataset, keyword: str | int) -> str:
    """A value as DICOM writes it, with backslashes between several; empty where it is absent."""
    element = header.get(Tag(keyword))
    if element is None or element.is_empty:
        return ""
    return (
        "\\".join(map(str, element.value))
        if element.VM > 1
        else str(element.value).strip()
    )


def filed_text(header: Dataset, keyword: str, limit: int = 64) -> str:
    """A value as the queue keeps it: no longer than DICOM allows, and without NUL."""
    return text_of(header, keyword).replace("\0", "")[:limit]


def number_of(header: Dataset) -> int | None:
    """The InstanceNumber, if it is a whole number in the range that DICOM allows."""
    try:
        number = int(text_of(header, "InstanceNumber"))
    except Exception:  # pydicom raises many kinds on a damaged value
        return None
    return number if abs(number) < 2**31 else None


@contextmanager
def holding_on_damage(what: str) -> Iterator[None]:
    """Parsers and decoders raise nearly every kind of exception on a damaged file."""
    try:
        yield
    except (ContourNodeError, MemoryError):
        raise
    except Exception as error:
        raise HoldError(f"{what} ({' '.join(str(error).split())[:200]}).") from error


def _require_possible(frame: Frame) -> None:
    x, y = np.reshape(frame.cosines, (2, 3))
    possible = {
        "ImagePositionPatient": len(frame.position_lps) == 3
        and all(abs(mm) < MAX_COORDINATE_MM for mm in frame.position_lps),
        "ImageOrientationPatient": all(
            abs(e) < 5e-3 for e in (x @ x - 1, y @ y - 1, x @ y)
        ),
        "PixelSpacing": len(frame.pixel_spacing_mm) == 2
        and all(0.05 <= mm <= 20 for mm in frame.pixel_spacing_mm),
        "rescale": frame.slope != 0 and np.isfinite(frame.slope + frame.intercept),
    }
    for what, is_possible in possible.items():
        if not is_possible:
            raise HoldError(f"The {what} of {frame.image} has an impossible value.")
