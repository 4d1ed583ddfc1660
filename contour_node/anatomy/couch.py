"""Finding the couch tops, rails and base plates that are as thick as flesh."""

import numpy as np
from scipy import ndimage

from contour_node.core.mask import Bools
from contour_node.core.volume import Volume
from contour_node.structures.morphology import components, fill_holes, grow, shrink

MAX_PLATE_THICKNESS_MM = 45
MIN_LEDGE_MM = 50
MIN_SCAN_LENGTH_MM = 30  # over less, anatomy does not change either
MIN_RAIL_LENGTH_MM = 100
MAX_RAIL_MM2 = 1200
STEADY_HU = 30
_SAMPLED_SLICES = 24


def remove_couch(dense_zyx: Bools, volume: Volume, threshold_hu: float) -> None:
    """Clear rails and flat plates from `dense_zyx`, in place.

    A plate is the same in every slice, and somewhere shows a bare ledge on the patient's side.
    It may lie on any side, since a patient may be prone or on one side.
    """
    grid = volume.geometry
    if grid.axial_axis != 0 or grid.axis_mm(0)[-1] < MIN_SCAN_LENGTH_MM:
        return
    sample = volume.values_zyx[:: max(1, grid.shape[0] // _SAMPLED_SLICES)]
    sample = np.ascontiguousarray(np.moveaxis(sample, 0, -1))
    usual_hu = np.sort(sample)[..., sample.shape[-1] // 2]
    solid = usual_hu > threshold_hu
    steady = solid & (
        (np.abs(sample - usual_hu[..., None]) < STEADY_HU).mean(axis=-1) > 0.6
    )
    if grid.axis_mm(0)[-1] >= MIN_RAIL_LENGTH_MM:
        dense_zyx &= ~_rails(solid, steady, float(np.prod(grid.pixel_spacing_mm)))
    depth = ndimage.distance_transform_edt(np.pad(solid, 1), grid.pixel_spacing_mm)[
        1:-1, 1:-1
    ]
    maps = np.stack(
        [solid, steady, ~fill_holes(solid[None], 0)[0], depth == depth.max()]
    )
    for turns in range(4):
        pixel_mm = grid.pixel_spacing_mm[:: -1 if turns % 2 else 1]
        ledge, plate = _plate_below(np.rot90(maps, turns, (1, 2)), pixel_mm)
        if ledge.any():
            for plane in np.rot90(dense_zyx, turns, (1, 2)):
                if (
                    plane[ledge].mean() > 0.8
                ):  # a base plate may end before the scan does
                    plane[plate] = False


def _rails(solid: Bools, steady: Bools, pixel_mm2: float) -> Bools:
    """Thinner than an arm and the same all along, though an arm may rest on one."""
    numbers, sizes = components(solid)
    is_steady = np.bincount(numbers[steady], minlength=len(sizes)) > 0.6 * sizes
    is_rail = is_steady & (sizes * pixel_mm2 < MAX_RAIL_MM2) & (sizes < sizes.max())
    return grow(is_rail[numbers], (1, 1))


def _plate_below(maps: Bools, pixel_mm: tuple[float, ...]) -> tuple[Bools, Bools]:
    solid, steady, open_air, patient_centre = maps
    rows = np.arange(len(solid))[:, None]
    gap_above = np.maximum.accumulate(np.where(solid, 0, rows))
    gap_below = np.minimum.accumulate(np.where(solid, len(solid), rows)[::-1])[::-1]
    thin = (gap_below - gap_above - 1) * pixel_mm[0] <= MAX_PLATE_THICKNESS_MM
    bare = np.take_along_axis(open_air, gap_above, axis=0)
    below_patient = gap_above > np.flatnonzero(patient_centre.any(axis=1)).max()
    along = (0, round(MIN_LEDGE_MM / 2 / pixel_mm[1]))
    ledge = grow(shrink(steady & thin & bare & below_patient, along), along)
    sideways = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    return ledge, ndimage.binary_propagation(ledge, sideways, mask=steady)
