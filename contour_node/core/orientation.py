"""Regular grids that keep a scan's own obliquity, as published models expect."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from contour_node.core.geometry import Floats, Geometry

_LPS_OF_LETTER = {
    "L": (1, 0, 0),
    "R": (-1, 0, 0),
    "P": (0, 1, 0),
    "A": (0, -1, 0),
    "S": (0, 0, 1),
    "I": (0, 0, -1),
}
_EVEN_WITHIN_MM = 0.2


class Turn(NamedTuple):
    """A grid with its axes rearranged, and what to do to an array to fit it."""

    grid: Geometry
    axes: list[int]  # first, permute the array's axes into this order
    flipped: list[int]  # then, flip these of the new axes


def is_orientation(letters: str) -> bool:
    """Whether three letters, such as RAS, name each of the patient's axes once."""
    if len(letters) != 3:
        return False
    return all(set(ends) & set(letters) for ends in ("LR", "PA", "SI"))


def turned(grid: Geometry, orientation: str) -> Turn:
    """The same voxels, with x, y and z pointing most nearly as three letters say."""
    wanted_xyz = [_LPS_OF_LETTER[letter] for letter in orientation]
    wanted_zyx = np.array(wanted_xyz[::-1])
    cosines = wanted_zyx @ grid.directions_zyx.T

    def fit(axes: tuple[int, ...]) -> float:
        return float(np.abs(cosines[range(3), axes]).sum())

    axes = list(max(permutations(range(3)), key=fit))
    signs = np.sign(cosines[range(3), axes])
    flipped = np.flatnonzero(signs < 0).tolist()

    first_voxel = [0, 0, 0]
    for new_axis in flipped:
        old_axis = axes[new_axis]
        first_voxel[old_axis] = grid.shape[old_axis] - 1
    new_grid = Geometry.regular(
        shape_zyx=np.take(grid.shape, axes),
        spacing_mm_zyx=grid.spacing_mm[axes],
        origin_lps=grid.to_patient(first_voxel),
        directions_zyx=grid.directions_zyx[axes] * signs[:, None],
    )
    return Turn(new_grid, axes, flipped)


def evenly_spaced(grid: Geometry) -> Geometry:
    """A grid that covers this one, without shear or changes of spacing."""
    length_mm = grid.axis_mm(0)[-1]
    step_mm = _even_step_mm(np.diff(grid.offsets_mm))
    steps = round(length_mm / step_mm)

    # Sheared slices move sideways, and the new grid must be wider by that much.
    moves_lps = grid.positions_lps - grid.positions_lps[0]
    moves_yx = moves_lps @ np.linalg.pinv(grid.pixel_steps_lps)
    low_yx = np.rint(moves_yx.min(axis=0))
    high_yx = np.rint(moves_yx.max(axis=0))
    rows, columns = grid.shape[1:] + high_yx - low_yx
    return Geometry.regular(
        shape_zyx=(steps + 1, rows, columns),
        spacing_mm_zyx=(length_mm / steps, *grid.pixel_spacing_mm),
        origin_lps=grid.to_patient([0, *low_yx]),
        directions_zyx=grid.directions_zyx,
    )


def _even_step_mm(steps_mm: Floats) -> float:
    if np.ptp(steps_mm) <= _EVEN_WITHIN_MM:
        return float(steps_mm.mean())
    # One very thin step must not make the grid huge.
    finest_allowed_mm = np.median(steps_mm) / 3
    return float(max(steps_mm.min(), finest_allowed_mm))
