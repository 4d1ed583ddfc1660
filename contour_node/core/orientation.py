"""Regular grids that keep a scan's own obliquity."""

from itertools import permutations

import numpy as np

from contour_node.core.geometry import Geometry

_LPS_OF_LETTER = dict(zip("LPSRAI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))


def is_orientation(letters: str) -> bool:
    return len(letters) == 3 and all(
        set(pair) & set(letters) for pair in ("LR", "PA", "SI")
    )


def turned(grid: Geometry, orientation: str) -> tuple[Geometry, list[int], list[int]]:
    """The same voxels with x, y and z pointing most nearly as the letters say, such as RAS.

    Also the permutation of the old array's axes, and the new axes to flip after it.
    """
    wanted = np.array([_LPS_OF_LETTER[letter] for letter in reversed(orientation)])
    cosines = wanted @ grid.directions_zyx.T
    axes = list(
        max(permutations(range(3)), key=lambda p: np.abs(cosines[range(3), p]).sum())
    )
    signs = np.sign(cosines[range(3), axes])
    corner = np.where(signs[np.argsort(axes)] < 0, np.subtract(grid.shape, 1), 0)
    directions = grid.directions_zyx[axes] * signs[:, None]
    new = Geometry.regular(
        np.array(grid.shape)[axes],
        grid.spacing_mm[axes],
        grid.to_patient(corner),
        directions,
    )
    return new, axes, np.flatnonzero(signs < 0).tolist()


def evenly_spaced(grid: Geometry) -> Geometry:
    """A grid without shear or changes of spacing that covers this one; its equal if it is so."""
    steps, length_mm = np.diff(grid.offsets_mm), grid.axis_mm(0)[-1]
    # Not finer than a third of the usual step, so that one thin step cannot blow the grid up.
    step_mm = (
        max(steps.min(), np.median(steps) / 3) if np.ptp(steps) > 0.2 else steps.mean()
    )
    slices = round(length_mm / step_mm) + 1
    shifts_yx = (grid.positions_lps - grid.positions_lps[0]) @ np.linalg.pinv(
        grid.pixel_steps_lps
    )
    low, high = np.rint(shifts_yx.min(axis=0)), np.rint(shifts_yx.max(axis=0))
    shape = (slices, *(grid.shape[1:] + high - low))
    spacing_mm = (length_mm / (slices - 1), *grid.pixel_spacing_mm)
    return Geometry.regular(
        shape, spacing_mm, grid.to_patient([0, *low]), grid.directions_zyx
    )
