"""The lungs on CT, by image processing: aerated tissue, without the trachea or bowel gas."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Bools, Mask
from contour_node.core.volume import Volume
from contour_node.structures.cleaning import largest_component, midline_x
from contour_node.structures.morphology import (
    close,
    components,
    fill_holes,
    grow,
    in_plane,
    shrink,
)

AERATED_HU = -300
CLOSING_MM = 3  # takes in the vessels at the surface, and patchy infiltrate
PARENCHYMA_HU = (-960, -500)  # the mean of a lung's core; free gas is darker
LUMEN_HU = -900
MIN_CORE_CC = 15
CORE_DEPTHS_MM = (5, 9, 14, 20)
MAX_AIRWAY_MM2 = 700
MAX_VESSEL_MM2 = 200
_COARSE_MM = 2.0
_LEFT, _RIGHT, _OTHER = 1, 2, 3


def find_lungs(volume: Volume, body: Mask) -> tuple[Mask, Mask]:
    """(left, right). Tumour and consolidation are not aerated, so they are left out."""
    grid = volume.geometry
    air = body.changed(
        lambda inside: inside & (volume.values_zyx[body.box] < AERATED_HU)
    )
    if not air:
        return air, air
    strides = np.maximum(np.rint(_COARSE_MM / grid.spacing_mm), 1).astype(int)
    every = tuple(slice(None, None, stride) for stride in strides)
    hu, coarse_air = volume.values_zyx[air.box][every], air.voxels_zyx[every]
    seeds = _lung_seeds(
        coarse_air, hu, grid.crop(air.box), strides, midline_x(body, air)
    )
    seeds[_airways(coarse_air, hu, grid, strides) & (seeds == 0)] = _OTHER
    # Flooding from dark to bright makes the regions meet at the walls between them.
    front = coarse_air & ~shrink(seeds > 0, (1, 1, 1))
    regions = np.maximum(watershed(hu, seeds * front, mask=front), seeds)
    left, right = (_refine(regions, side, strides, air) for side in (_LEFT, _RIGHT))
    return left, right - left


def _lung_seeds(
    air: Bools, hu: np.ndarray, grid: Geometry, strides: np.ndarray, midline_mm: float
) -> np.ndarray:
    """Go deeper into the air until no core reaches far into both sides."""
    spacing_mm = grid.spacing_mm * strides
    porous = fill_holes(air, grid.axial_axis, _pixels(MAX_VESSEL_MM2, grid, strides))
    for depth_mm in CORE_DEPTHS_MM:
        radii = np.maximum(np.rint(depth_mm / spacing_mm), 1).astype(int)
        numbers, sizes = components(
            shrink(np.pad(porous, 1), radii)[1:-1, 1:-1, 1:-1] & air
        )
        kinds, joined = np.zeros(len(sizes), dtype=np.int32), False
        for number in np.flatnonzero(
            sizes * np.prod(spacing_mm) / 1000 >= MIN_CORE_CC / 10
        ):
            core = numbers == number
            left_share = np.mean(
                grid.to_patient(np.argwhere(core) * strides)[:, 0] > midline_mm
            )
            if hu[core].mean() < PARENCHYMA_HU[0]:
                kinds[number] = _OTHER
            elif hu[core].mean() < PARENCHYMA_HU[1] and (
                sizes[number] * np.prod(spacing_mm) / 1000 >= MIN_CORE_CC
            ):
                kinds[number] = _LEFT if left_share > 0.5 else _RIGHT
                joined |= bool(0.1 < left_share < 0.9)
        if not joined:
            return np.asarray(kinds[numbers])
    return np.zeros(air.shape, dtype=np.int32)


def _airways(air: Bools, hu: np.ndarray, grid: Geometry, strides: np.ndarray) -> Bools:
    """Small dark islands of an axial plane: the trachea, the main bronchi, bubbles of gas."""
    in_plane = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(in_plane, grid.axial_axis, 0)[[0, 2]] = False
    numbers, _ = ndimage.label(air, in_plane)
    sizes = np.bincount(numbers[air], minlength=1)
    dark = np.bincount(numbers[air & (hu < LUMEN_HU)], minlength=len(sizes))
    small = sizes < _pixels(MAX_AIRWAY_MM2, grid, strides)
    return np.asarray((small & (dark > 0.4 * sizes))[numbers])


def _refine(regions: np.ndarray, side: int, strides: np.ndarray, air: Mask) -> Mask:
    """Back on the image grid, with the vessels filled."""
    own = regions == side
    near = own | (grow(own, (1, 1, 1)) & (regions == 0))
    for axis, (size, stride) in enumerate(
        zip(air.voxels_zyx.shape, strides, strict=True)
    ):
        near = near.take(np.arange(size) // stride, axis=axis)
    grid = air.geometry
    lung = largest_component(air.changed(lambda voxels: voxels & near))
    closing, vessel_pixels = in_plane(grid, CLOSING_MM), _pixels(MAX_VESSEL_MM2, grid)
    return lung.changed(
        lambda v: fill_holes(close(v, closing), grid.axial_axis, vessel_pixels)
    )


def _pixels(area_mm2: float, grid: Geometry, strides: np.ndarray | int = 1) -> float:
    return float(
        area_mm2 / np.prod(np.delete(grid.spacing_mm * strides, grid.axial_axis))
    )
