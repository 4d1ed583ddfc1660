"""Finding the structure sets in a folder, and the images that each was drawn on."""

from collections.abc import Iterable

from pydicom.uid import RTStructureSetStorage

from contour_node.dicom.instance import Instance
from contour_node.errors import ContourNodeError


def structure_sets(files: Iterable[Instance]) -> list[Instance]:
    return [file for file in files if file.text("SOPClassUID") == RTStructureSetStorage]


def frame_of_reference(rtstruct: Instance) -> str:
    rois = rtstruct.header.get("StructureSetROISequence", [])
    frames = {str(roi.get("ReferencedFrameOfReferenceUID")) for roi in rois}
    if len(frames) != 1:
        raise ContourNodeError(
            f"{rtstruct.name} has structures in {len(frames)} frames of reference."
        )
    return frames.pop()


def images_of(rtstruct: Instance, series: dict[str, list[Instance]]) -> list[Instance]:
    """The series that it names or else, as some systems name none, the only one in its frame."""
    frame = frame_of_reference(rtstruct)
    in_frame = {
        uid: own
        for uid, own in series.items()
        if own[0].text("FrameOfReferenceUID") == frame
    }
    found = named_series(rtstruct) & set(in_frame) or set(in_frame)
    if len(found) > 1:  # some anonymisers give every patient the same frame
        patient_id = rtstruct.text("PatientID")
        found = {
            uid for uid in found if in_frame[uid][0].text("PatientID") == patient_id
        } or found
    if len(found) != 1:
        raise ContourNodeError(
            f"{len(found)} series share the frame of reference of {rtstruct.name}."
        )
    return in_frame[found.pop()]


def named_series(rtstruct: Instance) -> set[str]:
    return {
        str(item.SeriesInstanceUID)
        for reference in rtstruct.header.get("ReferencedFrameOfReferenceSequence", [])
        for study in reference.get("RTReferencedStudySequence", [])
        for item in study.get("RTReferencedSeriesSequence", [])
        if item.get("SeriesInstanceUID")
    }
