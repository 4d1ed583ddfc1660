"""The patient's outline, by image processing."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_multiotsu, threshold_otsu

from contour_node.anatomy.couch import remove_couch
from contour_node.core.mask import Bools, Mask
from contour_node.core.volume import Volume
from contour_node.structures.morphology import (
    close,
    components,
    fill_holes,
    grow,
    in_plane,
    shrink,
)

SKIN_HU = -400.0
FLESH_HU = (-200.0, 200.0)
SHEET_RADIUS_MM = 2.2  # masks, couch shells and cables are thinner than twice this
LIMB_RADIUS_MM = 8.0
MIN_LIMB_CC = 10.0
MR_CLOSING_MM = 4.0
MR_GHOST_SHARE = 0.07  # of the brightest tissue: ghosts and ringing stay below this


def find_body(volume: Volume) -> Mask:
    """The trunk or head with any limbs, filled; without couch, mask or cables."""
    grid = volume.geometry
    tissue = Mask.of(
        grid, _ct_tissue(volume) if volume.modality == "CT" else _mr_tissue(volume)
    )
    if not tissue:
        return tissue
    sheet = np.maximum(in_plane(grid, SHEET_RADIUS_MM), np.arange(3) != grid.axial_axis)
    # One voxel of room, so that only the image's own border is not an edge.
    box = tissue.box.grown(1).clipped_to(grid.shape)
    voxels = tissue.within(box)
    cores = Mask.of(grid, shrink(voxels, sheet), box)
    body = grow(
        cores.changed(lambda _: _patient_components(cores, volume)).within(box), sheet
    )
    for _ in range(sheet.max()):  # regain the corners, the ears and the tip of the nose
        # Not across corners, which would jump the thin gap between skin and mask.
        rows, columns = np.eye(3, dtype=int)[sheet > 0]
        body = (grow(body, rows) | grow(body, columns)) & voxels
    return Mask.of(grid, fill_holes(body, grid.axial_axis), box)


def _ct_tissue(volume: Volume) -> Bools:
    dense = volume.values_zyx > SKIN_HU
    remove_couch(dense, volume, SKIN_HU)
    return dense


def _mr_tissue(volume: Volume) -> Bools:
    grid = volume.geometry
    smooth = ndimage.gaussian_filter(
        volume.values_zyx, 1.0 / grid.spacing_mm, truncate=2
    )
    signal = smooth > _mr_air_limit(np.maximum(smooth[:, ::2, ::2], 0).ravel())
    signal = grow(
        shrink(signal, in_plane(grid, 1.0)), in_plane(grid, 1.0)
    )  # specks of noise
    return fill_holes(close(signal, in_plane(grid, MR_CLOSING_MM)), grid.axial_axis)


def _mr_air_limit(values: np.ndarray) -> float:
    """Air, dark tissue and bright tissue are three groups on a logarithmic scale."""
    brightest = float(np.percentile(values, 99))
    floor = 0.03 * brightest
    if floor == 0 or np.ptp(values) == 0:
        return np.inf
    logs = np.log(values + floor)
    limit = threshold_otsu(logs)
    if np.count_nonzero(np.histogram(logs, 256)[0]) > 2:
        low, high = threshold_multiotsu(logs)
        dark = logs[(logs > low) & (logs <= high)]
        # In a uniform phantom, the middle group is only the upper half of the noise.
        air = np.median(logs[logs <= low])
        if dark.size and np.median(dark) - air > np.log(1.4):
            limit = air + 0.7 * (low - air)  # suppressed fat is darker than the rest
    return max(float(np.exp(limit) - floor), MR_GHOST_SHARE * brightest)


def _patient_components(cores: Mask, volume: Volume) -> Bools:
    """The largest piece, and the others that look like a limb."""
    numbers, sizes = components(cores.voxels_zyx)
    keep = np.arange(len(sizes)) == sizes.argmax()
    large = sizes * np.prod(cores.geometry.spacing_mm) / 1000 >= MIN_LIMB_CC
    if others := np.flatnonzero(large & ~keep).tolist():
        boxes = ndimage.find_objects(numbers)
        for number in others:
            box = boxes[number - 1]
            piece = numbers[box] == number
            keep[number] = _is_limb(piece, volume.values_zyx[cores.box][box], volume)
    return np.asarray(keep[numbers])


def _is_limb(piece: Bools, values: np.ndarray, volume: Volume) -> bool:
    if not shrink(np.pad(piece, 1), in_plane(volume.geometry, LIMB_RADIUS_MM)).any():
        return False
    if volume.modality != "CT":
        return True
    hu = values[piece]
    return bool(np.mean((hu > FLESH_HU[0]) & (hu < FLESH_HU[1])) > 0.4)
