"""Encoding a mask as the items of a Contour Sequence, in implicit VR little endian.

A structure set has thousands of these items. Packing their five elements directly is
several times faster than building a pydicom data set for each.
"""

import numpy as np
from pydicom.valuerep import is_valid_ds

from contour_node.core.mask import Mask
from contour_node.dicom.elements import element, uid_element
from contour_node.dicom.instance import Frame
from contour_node.dicom.series import Series
from contour_node.structures.tracing import Holes, trace

# An archive may convert the file to explicit VR, where a longer value does not fit.
MAX_CONTOUR_BYTES = 65534


class ContourEncoder:
    def __init__(self, series: Series, holes: Holes) -> None:
        self._grid, self._holes = series.geometry, holes
        self._references = [_reference(frame) for frame in series.frames]
        self._type = element(
            "ContourGeometricType",
            b"CLOSEDPLANAR_XOR" if holes == "xor" else b"CLOSED_PLANAR",
        )
        # Strict readers compare z with the image's as text, so the image's own text is reused.
        is_level = np.abs(self._grid.directions_zyx[1:, 2]).max() < 1e-6
        self._z_texts = [
            frame.z_text if is_level and is_valid_ds(frame.z_text) else ""
            for frame in series.frames
        ]
        widths = [
            len(f"{-mm:.3f}") for mm in np.abs(self._grid.corners_lps(1)).max(axis=0)
        ]
        widths[2] = max(widths[2], *map(len, self._z_texts))
        self._max_points = MAX_CONTOUR_BYTES // (sum(widths) + 3)

    def image_items(self) -> bytes:
        """A reference to every slice of the series."""
        return b"".join(self._references)

    def contour_items(self, mask: Mask) -> bytes:
        corner_yx = np.array([side.start for side in mask.box[1:]])
        return b"".join(
            self._contour(z, outline_yx + corner_yx)
            for z, pixels in enumerate(mask.voxels_zyx, mask.box[0].start)
            for outline_yx in trace(pixels, self._holes, self._max_points)
        )

    def _contour(self, z: int, outline_yx: np.ndarray) -> bytes:
        points = self._grid.positions_lps[z] + outline_yx @ self._grid.pixel_steps_lps
        z_text = self._z_texts[z]
        pattern = f"%.3f\\%.3f\\{z_text or '%.3f'}\\" * len(points)
        numbers = (points[:, :2] if z_text else points).ravel().tolist()
        return element(
            "Item",
            element("ContourImageSequence", self._references[z])
            + self._type
            + element("NumberOfContourPoints", b"%d" % len(points))
            + element("ContourData", (pattern[:-1] % tuple(numbers)).encode()),
        )


def _reference(frame: Frame) -> bytes:
    image = frame.image
    item = uid_element("ReferencedSOPClassUID", image.text("SOPClassUID"))
    item += uid_element("ReferencedSOPInstanceUID", image.uid)
    if image.is_multiframe:
        item += element("ReferencedFrameNumber", b"%d" % (frame.index + 1))
    return element("Item", item)
