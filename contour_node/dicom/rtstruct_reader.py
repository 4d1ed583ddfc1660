"""Reading the closed contours of an RT Structure Set."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from contour_node.core.geometry import Floats

_GEOMETRIC_TYPE, _CONTOUR_DATA = Tag("ContourGeometricType"), Tag("ContourData")


@dataclass(frozen=True)
class Roi:
    name: str
    frame_of_reference_uid: str
    color: tuple[int, ...]
    outlines_lps: list[Floats]


def read_rois(rtstruct: Dataset) -> list[Roi]:
    """Points and open lines enclose nothing, so they are passed over."""
    drawn = {
        item.ReferencedROINumber: item
        for item in rtstruct.get("ROIContourSequence", [])
    }
    return [
        _roi(roi, drawn.get(roi.ROINumber, Dataset()))
        for roi in rtstruct.get("StructureSetROISequence", [])
    ]


def _roi(roi: Dataset, drawn: Dataset) -> Roi:
    outlines = map(_closed, drawn.get("ContourSequence") or [])
    # XiO writes one outline many times over, and two copies would cancel like a hole.
    distinct = {_extent(outline): outline for outline in outlines if len(outline) > 2}
    return Roi(
        str(roi.get("ROIName") or ""),
        str(roi.get("ReferencedFrameOfReferenceUID") or ""),
        tuple(map(int, drawn.get("ROIDisplayColor") or (255, 255, 255))),
        list(distinct.values()),
    )


def _closed(contour: Dataset) -> Floats:
    """The points of a closed contour. Any other kind has none."""
    kind = contour.get_item(_GEOMETRIC_TYPE)
    data = contour.get_item(_CONTOUR_DATA)
    if not (kind and kind.value and data and data.value):
        return np.empty((0, 3))
    if not kind.value.startswith(b"CLOSED" if kind.is_raw else "CLOSED"):
        return np.empty((0, 3))
    numbers = data.value
    # Bytes that are not decoded yet stay so, or pydicom makes an object of every number.
    if isinstance(numbers, bytes):
        numbers = numbers.rstrip(b" \0").split(b"\\")
    return np.array(numbers, dtype=float).reshape(-1, 3)


def _extent(outline: Floats) -> tuple[float, ...]:
    """Two outlines in one plane cannot share this without crossing or being the same."""
    axes = np.ascontiguousarray(outline.T)
    return tuple(
        round(mm, 2) for mm in (*axes.min(axis=1).tolist(), *axes.max(axis=1).tolist())
    )
