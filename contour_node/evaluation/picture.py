"""Cutting out the slice on which two masks differ most, for a report to show."""

from dataclasses import dataclass

import numpy as np

from contour_node.core.box import Box
from contour_node.core.mask import Bools, Mask
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume

_MARGIN_MM = 25


@dataclass(frozen=True)
class Backdrop:
    """The part of the scan that lies behind the contours of a picture."""

    values_yx: np.ndarray
    modality: Modality


@dataclass(frozen=True)
class Picture:
    """A part of one slice, with the pixels of both structures."""

    auto_yx: Bools
    reference_yx: Bools
    backdrop: Backdrop | None  # None if the images were not given
    aspect: float  # a pixel's height over its width


def picture_of(auto: Mask, reference: Mask, images: Volume | None) -> Picture:
    """Cut out the slice on which the masks differ most, with a margin around them."""
    grid = auto.geometry
    around_both = Box.around([auto.box, reference.box])
    z = _worst_slice(auto, reference, around_both)

    y_mm, x_mm = grid.pixel_spacing_mm
    margin_rows = int(_MARGIN_MM / y_mm)
    margin_columns = int(_MARGIN_MM / x_mm)
    box = around_both.with_side(0, slice(z, z + 1))
    box = box.grown((0, margin_rows, margin_columns))
    box = box.clipped_to(grid.shape)

    backdrop = None
    if images:
        # A copy, so that the picture does not keep the whole scan in memory.
        values_yx = images.values_zyx[z, box.y, box.x].copy()
        backdrop = Backdrop(values_yx, images.modality)
    return Picture(
        auto_yx=auto.within(box)[0],
        reference_yx=reference.within(box)[0],
        backdrop=backdrop,
        aspect=y_mm / x_mm,
    )


def _worst_slice(auto: Mask, reference: Mask, box: Box) -> int:
    """Find the slice with the most voxels that are in only one of the masks."""
    differs_zyx = auto.within(box) ^ reference.within(box)
    per_slice = differs_zyx.sum(axis=(1, 2))
    return int(box.z.start + per_slice.argmax())
