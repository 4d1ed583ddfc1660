"""Finding the couch tops, rails and base plates that are as thick as flesh.

They run along the scan, so they are the same in every slice, and anatomy is not.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from contour_node.core.mask import Bools
from contour_node.core.volume import Volume
from contour_node.structures.morphology import components, fill_plane, grow, shrink

MAX_PLATE_THICKNESS_MM = 45
MIN_LEDGE_MM = 50
MIN_SCAN_LENGTH_MM = 30  # over less, anatomy does not change either
MIN_RAIL_LENGTH_MM = 100
MAX_RAIL_MM2 = 1200
STEADY_HU = 30
MIN_STEADY_SHARE = 0.6
_SAMPLED_SLICES = 24
_SIDEWAYS = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]])


class _UsualSlice(NamedTuple):
    """What most slices show, as maps of pixels."""

    solid: Bools
    steady: Bools  # solid, with the same value in most slices
    open_air: Bools
    patient_centre: Bools

    def turned(self, quarter_turns: int) -> "_UsualSlice":
        return _UsualSlice(*(np.rot90(pixels, quarter_turns) for pixels in self))


def remove_couch(dense_zyx: Bools, volume: Volume, threshold_hu: float) -> None:
    """Clear rails and flat plates from `dense_zyx`, in place."""
    grid = volume.geometry
    length_mm = grid.axis_mm(0)[-1]
    if grid.axial_axis != 0 or length_mm < MIN_SCAN_LENGTH_MM:
        return
    usual = _usual_slice(volume, threshold_hu)
    y_mm, x_mm = grid.pixel_spacing_mm
    if length_mm >= MIN_RAIL_LENGTH_MM:
        dense_zyx &= ~_rails(usual, pixel_mm2=y_mm * x_mm)

    # A plate may lie on any side, since a patient may be prone or on one side.
    for quarter_turns in range(4):
        pixel_mm = (x_mm, y_mm) if quarter_turns % 2 else (y_mm, x_mm)
        turned = usual.turned(quarter_turns)
        ledge = _ledge_below(turned, pixel_mm)
        if not ledge.any():
            continue
        plate = ndimage.binary_propagation(ledge, _SIDEWAYS, mask=turned.steady)
        for plane in np.rot90(dense_zyx, quarter_turns, axes=(1, 2)):
            # A base plate may end before the scan does.
            if plane[ledge].mean() > 0.8:
                plane[plate] = False


def _usual_slice(volume: Volume, threshold_hu: float) -> _UsualSlice:
    grid = volume.geometry
    step = max(1, grid.shape[0] // _SAMPLED_SLICES)
    samples_yxz = np.moveaxis(volume.values_zyx[::step], 0, -1)
    samples_yxz = np.ascontiguousarray(samples_yxz)
    middle = samples_yxz.shape[-1] // 2
    median_hu = np.sort(samples_yxz)[..., middle]
    solid = median_hu > threshold_hu
    is_near_median = np.abs(samples_yxz - median_hu[..., None]) < STEADY_HU
    is_steady = is_near_median.mean(axis=-1) > MIN_STEADY_SHARE

    depth_mm = ndimage.distance_transform_edt(np.pad(solid, 1), grid.pixel_spacing_mm)
    depth_mm = depth_mm[1:-1, 1:-1]
    return _UsualSlice(
        solid=solid,
        steady=solid & is_steady,
        open_air=~fill_plane(solid),
        patient_centre=depth_mm == depth_mm.max(),
    )


def _rails(usual: _UsualSlice, pixel_mm2: float) -> Bools:
    """A rail is thinner than an arm and the same all along, though an arm may rest on it."""
    found = components(usual.solid)
    is_steady = found.count_of(usual.steady) > MIN_STEADY_SHARE * found.sizes
    is_thin = found.sizes * pixel_mm2 < MAX_RAIL_MM2
    is_patient = found.sizes == found.sizes.max()
    rails = found.select(is_steady & is_thin & ~is_patient)
    return grow(rails, (1, 1))


def _ledge_below(usual: _UsualSlice, pixel_mm: tuple[float, float]) -> Bools:
    """A flat, thin stretch below the patient with open air above it: a plate's bare part."""
    y_mm, x_mm = pixel_mm
    row_count = len(usual.solid)
    rows = np.arange(row_count)[:, None]
    # For each pixel, these are the nearest rows above it and below it that are not solid.
    gap_above = np.maximum.accumulate(np.where(usual.solid, 0, rows))
    gaps_upwards = np.where(usual.solid, row_count, rows)[::-1]
    gap_below = np.minimum.accumulate(gaps_upwards)[::-1]

    thickness_mm = (gap_below - gap_above - 1) * y_mm
    is_thin = thickness_mm <= MAX_PLATE_THICKNESS_MM
    is_bare = np.take_along_axis(usual.open_air, gap_above, axis=0)
    centre_row = np.flatnonzero(usual.patient_centre.any(axis=1)).max()
    is_below_patient = gap_above > centre_row
    ledge = usual.steady & is_thin & is_bare & is_below_patient
    half_length = (0, round(MIN_LEDGE_MM / 2 / x_mm))
    return grow(shrink(ledge, half_length), half_length)
