"""Taking clamps, blocks and plates off the outline where they touch the patient."""

import numpy as np

from contour_node.core.mask import Bools, Mask
from contour_node.core.volume import Volume
from contour_node.structures.morphology import components, grow, in_plane, shrink

DENSE_HU = 95  # above muscle, and below most plastics
MIN_DENSE_SHARE = 0.7  # a finger has less bone than this
MAX_RADIUS_MM = 12.0
MIN_AREA_MM2 = 50.0


def without_fixtures(body: Mask, volume: Volume) -> Mask:
    """Drop what sticks out in an axial plane, or lies apart, and is nearly all dense.

    Bone is as dense, but it always lies under flesh.
    """
    grid = body.geometry
    axis = grid.axial_axis
    radii = np.delete(in_plane(grid, MAX_RADIUS_MM), axis)
    min_pixels = MIN_AREA_MM2 / np.prod(np.delete(grid.spacing_mm, axis))
    box = body.box.grown(1).clipped_to(grid.shape)
    voxels = body.within(box)
    planes = np.moveaxis(voxels, axis, 0)
    planes_hu = np.moveaxis(volume.values_zyx[box], axis, 0)
    for plane, hu in zip(planes, planes_hu, strict=True):
        bulk = grow(shrink(plane, radii), radii)
        if not bulk.any():
            continue  # this is the very top of the head, or a small phantom
        sticking_out = plane & ~bulk
        dense = sticking_out & (hu > DENSE_HU)
        if np.count_nonzero(dense) >= min_pixels:
            plane[_dense_parts(sticking_out, dense, min_pixels)] = False
    return Mask.of(grid, voxels, box)


def _dense_parts(sticking_out: Bools, dense: Bools, min_pixels: float) -> Bools:
    parts = components(sticking_out)
    is_dense = parts.count_of(dense) >= MIN_DENSE_SHARE * parts.sizes
    return parts.select(is_dense & (parts.sizes >= min_pixels))
