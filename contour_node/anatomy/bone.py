"""Bone on CT, by threshold. Metal and dense contrast agent count as bone too."""

import numpy as np
from scipy import ndimage

from contour_node.core.mask import Bools, Mask
from contour_node.core.volume import Volume
from contour_node.structures.morphology import components, fill_holes, grow

BONE_HU = 220  # above blood with contrast agent in the venous phase
CORTEX_HU = 400
MARROW_HU = 90  # above the brain and the spinal canal
MIN_PIECE_CC = 0.3
MAX_PORE_MM2 = 60
_SMOOTHING_MM = 0.8
_MARROW_DEPTH_MM = 12  # the ribs enclose the heart too


def find_bone(volume: Volume, body: Mask) -> Mask:
    grid = volume.geometry
    sigmas = _SMOOTHING_MM / grid.spacing_mm
    hu = ndimage.gaussian_filter(
        volume.values_zyx[body.box], sigmas * (sigmas > 0.4), truncate=2
    )
    pore_pixels = MAX_PORE_MM2 / np.prod(np.delete(grid.spacing_mm, grid.axial_axis))

    def keep_bone(inside: Bools) -> Bools:
        numbers, sizes = components(inside & (hu > BONE_HU))
        has_cortex = np.bincount(numbers[hu > CORTEX_HU], minlength=len(sizes)) > 0
        bone = (has_cortex & (sizes * np.prod(grid.spacing_mm) / 1000 >= MIN_PIECE_CC))[
            numbers
        ]
        marrow = fill_holes(bone, grid.axial_axis) & (hu > MARROW_HU)
        near_cortex = grow(
            bone, np.rint(_MARROW_DEPTH_MM / grid.spacing_mm).astype(int)
        )
        return fill_holes(bone | (marrow & near_cortex), grid.axial_axis, pore_pixels)

    return body.changed(keep_bone)
