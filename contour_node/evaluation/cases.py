"""Gathering the files of each case, by frame of reference."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pydicom.uid import RTDoseStorage

from contour_node.dicom.dose import Dose, read_dose
from contour_node.dicom.folder import dicom_files, group_series
from contour_node.dicom.image import Image
from contour_node.dicom.pairing import frame_of_reference, images_of, structure_sets
from contour_node.errors import ContourNodeError


def files_in(path: Path) -> list[Image]:
    if not path.exists():
        raise ContourNodeError(f"{path} does not exist.")
    return list(dicom_files(path)) if path.is_dir() else [Image.read(path)]


@dataclass(frozen=True)
class CaseFiles:
    reference: Image
    images: list[Image] | None
    dose_path: Path | None

    def dose(self) -> Dose | None:
        return read_dose(self.dose_path) if self.dose_path else None


def structure_sets_by_frame(files: list[Image], where: Path) -> dict[str, Image]:
    found: dict[str, Image] = {}
    for rtstruct in structure_sets(files):
        first = found.setdefault(frame_of_reference(rtstruct), rtstruct)
        if first.uid != rtstruct.uid:
            raise ContourNodeError(
                f"{first.path} and {rtstruct.path} share a frame of reference: keep one."
            )
    if not found:
        raise ContourNodeError(f"There is no RTSTRUCT in {where}.")
    return found


def gather(
    references: Path, images: Path | None, doses: Path | None
) -> dict[str, CaseFiles]:
    """A dose that is named as a file must fit; one in a folder is used where it does."""
    listings = {path: files_in(path) for path in {references, images, doses} if path}
    series = group_series(listings[images]) if images else {}
    by_frame = defaultdict(list)
    for file in listings[doses] if doses else []:
        if (
            file.text("SOPClassUID") == RTDoseStorage
            and file.text("DoseSummationType") != "BEAM"
        ):
            by_frame[file.text("FrameOfReferenceUID")].append(file.path)
    cases = {}
    for frame, rtstruct in structure_sets_by_frame(
        listings[references], references
    ).items():
        own = [doses] if doses and doses.is_file() else by_frame[frame]
        if len(own) > 1:
            raise ContourNodeError(
                f"{own[0]} and {own[1]} are doses for the same case: keep one."
            )
        cases[frame] = CaseFiles(
            rtstruct,
            images_of(rtstruct, series) if images else None,
            next(iter(own), None),
        )
    return cases
