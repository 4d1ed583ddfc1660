"""Reading the closed contours of an RT Structure Set."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from contour_node.core.geometry import Floats

_GEOMETRIC_TYPE = Tag("ContourGeometricType")
_CONTOUR_DATA = Tag("ContourData")
_MIN_POINTS = 3  # fewer enclose nothing
_EXTENT_DECIMALS = 2
_WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Roi:
    """A region of interest as an RTSTRUCT holds it: outlines in patient space."""

    name: str
    frame_of_reference_uid: str
    color: tuple[int, ...]
    outlines_lps: list[Floats]


def read_rois(rtstruct: Dataset) -> list[Roi]:
    """Read every ROI. Points and open lines enclose nothing, and are passed over."""
    roi_contours_by_number = {
        roi_contour.ReferencedROINumber: roi_contour
        for roi_contour in rtstruct.get("ROIContourSequence", [])
    }
    rois = []
    for definition in rtstruct.get("StructureSetROISequence", []):
        roi_contour = roi_contours_by_number.get(definition.ROINumber, Dataset())
        rois.append(_read_roi(definition, roi_contour))
    return rois


def _read_roi(definition: Dataset, roi_contour: Dataset) -> Roi:
    """Join an item of StructureSetROISequence with its item of ROIContourSequence."""
    outlines_lps = _distinct_outlines(roi_contour)
    name = definition.get("ROIName") or ""
    reference_uid = definition.get("ReferencedFrameOfReferenceUID") or ""
    color = roi_contour.get("ROIDisplayColor") or _WHITE
    return Roi(
        name=str(name),
        frame_of_reference_uid=str(reference_uid),
        color=tuple(map(int, color)),
        outlines_lps=outlines_lps,
    )


def _distinct_outlines(roi_contour: Dataset) -> list[Floats]:
    """The closed outlines of one ROI, each only once.

    XiO writes one outline many times over, and two copies would cancel like a hole.
    """
    contours = roi_contour.get("ContourSequence") or []
    outlines_by_extent = {}
    for contour in contours:
        outline_lps = _closed_outline(contour)
        if outline_lps is not None and len(outline_lps) >= _MIN_POINTS:
            outlines_by_extent[_extent(outline_lps)] = outline_lps
    return list(outlines_by_extent.values())


def _closed_outline(contour: Dataset) -> Floats | None:
    """The points of a closed contour, or None for any other kind.

    Elements that are not decoded yet stay so, or pydicom would make an object of every
    number. So a value here may be either bytes or decoded.
    """
    geometric_type = contour.get_item(_GEOMETRIC_TYPE)
    contour_data = contour.get_item(_CONTOUR_DATA)
    if geometric_type is None or not geometric_type.value:
        return None
    if contour_data is None or not contour_data.value:
        return None

    closed_prefix = b"CLOSED" if geometric_type.is_raw else "CLOSED"
    if not geometric_type.value.startswith(closed_prefix):
        return None

    numbers = contour_data.value
    if isinstance(numbers, bytes):
        numbers = numbers.rstrip(b" \0").split(b"\\")
    return np.array(numbers, dtype=float).reshape(-1, 3)


def _extent(outline_lps: Floats) -> tuple[float, ...]:
    """The lowest and the highest coordinates of an outline.

    Two outlines in one plane cannot share these without crossing or being the same.
    """
    by_axis = np.ascontiguousarray(outline_lps.T)  # it is faster to search along rows
    lowest_lps = by_axis.min(axis=1).tolist()
    highest_lps = by_axis.max(axis=1).tolist()
    return tuple(round(mm, _EXTENT_DECIMALS) for mm in lowest_lps + highest_lps)
