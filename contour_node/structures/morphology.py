"""Operations on boolean arrays that the structure finders share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Bools


def grow(voxels: Bools, radii: ArrayLike) -> Bools:
    """Dilate by a box. Shifting whole arrays is many times faster than scipy's filters."""
    grown, radii = voxels.copy(), np.asarray(radii)
    # Plane by plane where that is possible, so that the work stays in the cache.
    for part in [grown] if radii[0] or grown.ndim < 3 else grown[:, None]:
        for axis, radius in enumerate(radii):
            along, reached = part.swapaxes(0, axis), 0
            while reached < radius:
                step = min(reached + 1, radius - reached)
                along[step:] |= along[:-step].copy(order="K")
                along[:-step] |= along[step:].copy(order="K")
                reached += step
    return grown


def shrink(voxels: Bools, radii: ArrayLike) -> Bools:
    """Erode by a box; the array's border is not an edge."""
    return ~grow(~voxels, radii)


def close(voxels: Bools, radii: ArrayLike) -> Bools:
    """Fill the clefts that a box does not fit into."""
    room = np.asarray(radii) + 1
    closed = shrink(grow(np.pad(voxels, np.column_stack([room, room])), radii), radii)
    return closed[tuple(slice(side, -side) for side in room)]


def in_plane(grid: Geometry, radius_mm: float) -> NDArray[np.intp]:
    """A radius within the axial plane, in voxels along each array axis."""
    radii = np.rint(radius_mm / grid.spacing_mm).astype(int)
    radii[grid.axial_axis] = 0
    return np.asarray(radii)


def fill_holes(voxels: Bools, axis: int, max_pixels: float | None = None) -> Bools:
    """Fill what is enclosed within each plane across an axis."""
    filled = np.empty_like(voxels)
    for plane, result in zip(
        *(np.moveaxis(a, axis, 0) for a in (voxels, filled)), strict=True
    ):
        gaps, _ = ndimage.label(np.pad(~plane, 1, constant_values=True))
        result[:] = gaps[1:-1, 1:-1] != gaps[0, 0]
        if max_pixels is not None:
            result[:] &= (
                plane | (np.bincount(gaps.ravel()) <= max_pixels)[gaps[1:-1, 1:-1]]
            )
    return filled


def components(
    voxels: Bools, touching_at_corners: bool = False
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Connected components numbered from 1, and the voxel count of each number."""
    numbers, count = ndimage.label(
        voxels, np.ones((3,) * voxels.ndim) if touching_at_corners else None
    )
    sizes = np.zeros(count + 1, dtype=np.intp)
    for plane, inside in zip(
        numbers, voxels, strict=True
    ):  # bincount copies its input to 64 bits
        sizes += np.bincount(plane[inside], minlength=count + 1)
    return numbers, sizes
