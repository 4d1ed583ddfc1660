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
    """Each reference's case, by the UID of its frame of reference."""
    series = group_series(images.instances) if images else {}
    doses_by_frame = _whole_doses_by_frame(doses.instances if doses else [])
    cases = {}
    for frame, rtstruct in structure_sets_by_frame(references).items():
        if doses and doses.is_one_object:
            own_doses = (
                doses.instances
            )  # it was picked, so it is an error if it misfits
        else:
            own_doses = doses_by_frame[frame]
        cases[frame] = ReferenceCase(
            rtstruct=rtstruct,
            images=images_of(rtstruct, series) if images else None,
            rtdose=_only_dose(own_doses),
        )
    return cases


def structure_sets_by_frame(listing: Listing) -> dict[str, Instance]:
    found: dict[str, Instance] = {}
    for rtstruct in structure_sets(listing.instances):
        first = found.setdefault(frame_of_reference(rtstruct), rtstruct)
        if first.uid != rtstruct.uid:
            raise ContourNodeError(
                f"{first.name} and {rtstruct.name} share a frame of reference: keep one."
            )
    if not found:
        raise ContourNodeError(f"There is no RTSTRUCT in {listing.name}.")
    return found


def _whole_doses_by_frame(instances: list[Instance]) -> dict[str, list[Instance]]:
    by_frame = defaultdict(list)
    for instance in instances:
        is_dose = instance.text("SOPClassUID") == RTDoseStorage
        is_one_beam = instance.text("DoseSummationType") == "BEAM"
        if is_dose and not is_one_beam:
            by_frame[instance.text("FrameOfReferenceUID")].append(instance)
    return by_frame


def _only_dose(doses: list[Instance]) -> Instance | None:
    if len(doses) > 1:
        raise ContourNodeError(
            f"{doses[0].name} and {doses[1].name} are doses for the same case: keep one."
        )
    return doses[0] if doses else None
