"""Encoding a mask as the items of a Contour Sequence, in implicit VR little endian.

A structure set has thousands of these items. Packing their five elements directly is
several times faster than building a pydicom data set for each.
"""

import numpy as np
from pydicom.valuerep import is_valid_ds

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask
from contour_node.dicom.elements import element, uid_element
from contour_node.dicom.frames import Frame
from contour_node.dicom.series import Series
from contour_node.structures.tracing import Holes, trace, trace_smoothly

# An archive may convert the file to explicit VR, where a longer value does not fit.
MAX_CONTOUR_BYTES = 65534

_COORDINATE_FORMAT = "%.3f"
_SEPARATORS_PER_POINT = 3
_LEVEL_TOLERANCE = 1e-6  # of a direction cosine


class ContourEncoder:
    """Encodes masks on one series. What all their contours share is prepared once."""

    def __init__(self, series: Series, holes: Holes) -> None:
        self._geometry = series.geometry
        self._holes = holes
        self._image_references = [_image_reference(frame) for frame in series.frames]
        self._geometric_type = _geometric_type(holes)
        self._z_texts = _reusable_z_texts(series)
        self._max_points = _max_points(series.geometry, self._z_texts)

    def image_items(self) -> bytes:
        """The items of a Contour Image Sequence that refers to every slice."""
        return b"".join(self._image_references)

    def contour_items(self, mask: Mask, is_smooth: bool) -> bytes:
        """The items of a Contour Sequence: one for each outline on each slice."""
        voxels_zyx = mask.voxels_zyx
        if is_smooth:
            by_slice = trace_smoothly(voxels_zyx, self._holes, self._max_points)
        else:
            by_slice = [
                trace(each, self._holes, self._max_points) for each in voxels_zyx
            ]
        corner_yx = mask.box.starts[1:]
        items = []
        for z, outlines_yx in enumerate(by_slice, start=mask.box.z.start):
            for outline_yx in outlines_yx:
                items.append(self._contour_item(z, outline_yx + corner_yx))
        return b"".join(items)

    def _contour_item(self, z: int, outline_yx: Floats) -> bytes:
        moves_lps = outline_yx @ self._geometry.pixel_steps_lps
        points_lps = self._geometry.positions_lps[z] + moves_lps
        contour_data = _contour_data(points_lps, self._z_texts[z])
        elements = (
            element("ContourImageSequence", self._image_references[z])
            + self._geometric_type
            + element("NumberOfContourPoints", b"%d" % len(points_lps))
            + element("ContourData", contour_data)
        )
        return element("Item", elements)


def _contour_data(points_lps: Floats, z_text: str) -> bytes:
    """Spell the points with backslashes between all numbers.

    If there is a `z_text`, it stands for every z. For speed, one format string takes
    all the numbers at once.
    """
    if z_text:
        z_format = z_text
        coordinates = points_lps[:, :2]
    else:
        z_format = _COORDINATE_FORMAT
        coordinates = points_lps
    point_format = f"{_COORDINATE_FORMAT}\\{_COORDINATE_FORMAT}\\{z_format}\\"
    contour_format = (point_format * len(points_lps)).removesuffix("\\")

    numbers = coordinates.ravel().tolist()
    text = contour_format % tuple(numbers)
    return text.encode()


def _image_reference(frame: Frame) -> bytes:
    """The item of a Contour Image Sequence that refers to one frame."""
    image = frame.image
    elements = uid_element("ReferencedSOPClassUID", image.text("SOPClassUID"))
    elements += uid_element("ReferencedSOPInstanceUID", image.uid)
    if image.is_multiframe:
        frame_number = frame.index + 1
        elements += element("ReferencedFrameNumber", b"%d" % frame_number)
    return element("Item", elements)


def _geometric_type(holes: Holes) -> bytes:
    if holes == "xor":
        return element("ContourGeometricType", b"CLOSEDPLANAR_XOR")
    return element("ContourGeometricType", b"CLOSED_PLANAR")


def _reusable_z_texts(series: Series) -> list[str]:
    """For each slice, its z as its image spells it, or "" where that cannot be used.

    Strict readers compare a contour's z with the image's as text. A slice has a single
    z only if it is level, with neither its rows nor its columns sloping.
    """
    in_plane_directions = series.geometry.directions_zyx[1:]
    slopes = np.abs(in_plane_directions[:, 2])
    is_level = slopes.max() < _LEVEL_TOLERANCE

    z_texts = []
    for frame in series.frames:
        if is_level and is_valid_ds(frame.z_text):
            z_texts.append(frame.z_text)
        else:
            z_texts.append("")
    return z_texts


def _max_points(geometry: Geometry, z_texts: list[str]) -> int:
    """How many points are sure to fit in one contour, wherever in the scan it lies."""
    corners_lps = geometry.corners_lps(margin_voxels=1)
    farthest_lps = np.abs(corners_lps).max(axis=0)
    # A negative number is the longest to spell.
    longest_x, longest_y, longest_z = [_COORDINATE_FORMAT % -mm for mm in farthest_lps]
    longest_z = max(longest_z, *z_texts, key=len)

    point_bytes = len(longest_x + longest_y + longest_z) + _SEPARATORS_PER_POINT
    return MAX_CONTOUR_BYTES // point_bytes
