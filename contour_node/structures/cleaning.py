"""Tidying a mask, and taking one side of it."""

import numpy as np

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Bools, Mask
from contour_node.structures import morphology
from contour_node.structures.names import Side


def largest_component(mask: Mask) -> Mask:
    def keep_largest(voxels: Bools) -> Bools:
        numbers, sizes = morphology.components(voxels, touching_at_corners=True)
        return np.asarray(numbers == sizes.argmax())

    return mask.changed(keep_largest)


def fill_holes(mask: Mask) -> Mask:
    """Fill what is enclosed within each axial plane."""
    return mask.changed(
        lambda voxels: morphology.fill_holes(voxels, mask.geometry.axial_axis)
    )


def midline_x(body: Mask, level: Mask) -> float:
    """The patient x of the body's centre, over the axial planes that a structure spans."""
    axis = body.geometry.axial_axis
    box = body.box.with_side(axis, level.box[axis])
    return float(
        (Mask.of(body.geometry, body.within(box), box) or body).centroid_lps[0]
    )


def one_side(mask: Mask, body: Mask, side: Side) -> Mask:
    """Pieces go whole to the side that they lie on; one that straddles the midline is cut there."""

    def keep_side(voxels: Bools) -> Bools:
        on_left = _left_of(mask.geometry.crop(mask.box), midline_x(body, mask))
        numbers, sizes = morphology.components(voxels)
        left_share = np.bincount(numbers[on_left], minlength=len(sizes)) / np.maximum(
            sizes, 1
        )
        straddles = (left_share > 0.2) & (left_share < 0.8)
        is_left = np.where(straddles[numbers], on_left, (left_share > 0.5)[numbers])
        return np.asarray(voxels & (is_left == (side == "L")))

    return mask.changed(keep_side)


def _left_of(grid: Geometry, x_mm: float) -> Bools:
    along_z, in_plane = grid.distances_along(np.array([1.0, 0, 0]))
    return np.asarray(in_plane > x_mm - along_z)
