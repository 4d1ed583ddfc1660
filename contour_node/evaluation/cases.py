"""Gathering the DICOM objects of each patient, by frame of reference."""

from collections import defaultdict
from dataclasses import dataclass

from pydicom.uid import RTDoseStorage

from contour_node.dicom.folder import Listing, group_series
from contour_node.dicom.instance import Instance
from contour_node.dicom.pairing import frame_of_reference, images_of, structure_sets
from contour_node.errors import ContourNodeError


@dataclass(frozen=True)
class ReferenceCase:
    """A reference structure set, with its images and its dose where they were given."""

    rtstruct: Instance
    images: list[Instance] | None
    rtdose: Instance | None


def gather(
    references: Listing,
    images: Listing | None,
    doses: Listing | None,
) -> dict[str, ReferenceCase]:
    """Find each reference's images and dose. The keys are frame of reference UIDs."""
    series = group_series(images.instances) if images else {}
    doses_by_frame = _whole_doses_by_frame(doses.instances if doses else [])
    cases = {}
    for frame, rtstruct in structure_sets_by_frame(references).items():
        if doses and doses.is_one_object:
            # The user picked this dose, so a misfit must be an error, and not be
            # passed over.
            candidate_doses = doses.instances
        else:
            candidate_doses = doses_by_frame[frame]
        cases[frame] = ReferenceCase(
            rtstruct=rtstruct,
            images=images_of(rtstruct, series) if images else None,
            rtdose=_only_dose(candidate_doses),
        )
    return cases


def structure_sets_by_frame(listing: Listing) -> dict[str, Instance]:
    """Find the one structure set in each frame of reference. Two are refused."""
    by_frame: dict[str, Instance] = {}
    for rtstruct in structure_sets(listing.instances):
        frame = frame_of_reference(rtstruct)
        first = by_frame.setdefault(frame, rtstruct)
        if first.uid != rtstruct.uid:
            raise ContourNodeError(
                f"{first.name} and {rtstruct.name} share a frame of reference: "
                "keep one."
            )
    if not by_frame:
        raise ContourNodeError(f"There is no RTSTRUCT in {listing.name}.")
    return by_frame


def _whole_doses_by_frame(instances: list[Instance]) -> dict[str, list[Instance]]:
    """Group the doses by frame of reference, leaving out those of single beams."""
    by_frame = defaultdict(list)
    for instance in instances:
        is_dose = instance.text("SOPClassUID") == RTDoseStorage
        is_one_beam = instance.text("DoseSummationType") == "BEAM"
        if is_dose and not is_one_beam:
            frame = instance.text("FrameOfReferenceUID")
            by_frame[frame].append(instance)
    return by_frame


def _only_dose(doses: list[Instance]) -> Instance | None:
    if not doses:
        return None
    first, *others = doses
    if others:
        raise ContourNodeError(
            f"{first.name} and {others[0].name} are doses for the same case: keep one."
        )
    return first
