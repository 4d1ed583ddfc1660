"""Which voxels a margin reaches from one voxel, on a grid that may be oblique."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Bools

# This keeps rounding from losing a voxel that lies exactly on the surface.
_SURFACE_TOLERANCE = 1e-3


class Run(NamedTuple):
    """An unbroken run of columns, as offsets from a voxel. It includes both ends."""

    first_dx: int
    last_dx: int

    @property
    def length(self) -> int:
        return self.last_dx - self.first_dx + 1

    @property
    def reach(self) -> int:
        """How many columns its farther end lies from the voxel."""
        return max(abs(self.first_dx), abs(self.last_dx))


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """An ellipsoid on the patient's axes, whose six half-axes may all differ."""

    along_lps: Floats  # in mm, towards left, posterior and superior
    against_lps: Floats  # in mm, towards right, anterior and inferior

    @property
    def longest_mm(self) -> float:
        return float(max(*self.along_lps, *self.against_lps))

    def cross_section(
        self,
        geometry: Geometry,
        step_lps: Floats,
        slab_mm: float,
        reach_yx: np.ndarray,
    ) -> dict[int, Run]:
        """Centre the ellipsoid on a voxel, and find what it covers on a target slice.

        `step_lps` leads from the voxel's slice to the target, and `slab_mm` is the
        voxel's depth. The search goes `reach_yx` rows and columns each way. The result
        is the run of columns in each row, by that row's offset from the voxel.
        """
        voxel_mm_zyx = np.array([slab_mm, *geometry.pixel_spacing_mm])
        voxel_edges_lps = geometry.directions_zyx * voxel_mm_zyx[:, None]
        _, row_step_lps, column_step_lps = voxel_edges_lps

        # A gantry tilt moves the target sideways. The search is centred on the pixel
        # that lies straight across from the voxel.
        to_pixels = np.linalg.pinv(voxel_edges_lps[1:])
        across_yx = -step_lps @ to_pixels
        centre_dy, centre_dx = np.rint(across_yx).astype(int)
        reach_y, reach_x = reach_yx
        dy = centre_dy + np.arange(-reach_y, reach_y + 1)
        dx = centre_dx + np.arange(-reach_x, reach_x + 1)

        # The move from the voxel to each pixel that is searched, by row and column.
        to_rows_lps = step_lps + dy[:, None, None] * row_step_lps
        offsets_lps = to_rows_lps + dx[:, None] * column_step_lps

        is_covered = self._contains(offsets_lps, voxel_edges_lps)
        is_covered |= self._holds_a_tip(offsets_lps, voxel_edges_lps)
        return _runs_by_row(is_covered, dy, dx)

    def _contains(self, offsets_lps: Floats, voxel_edges_lps: Floats) -> Bools:
        """For each offset, whether the centre of the voxel there is inside."""
        margins_mm = np.where(offsets_lps > 0, self.along_lps, self.against_lps)
        # The size of a voxel along each of the patient's axes.
        voxel_mm = np.linalg.norm(voxel_edges_lps, axis=0)

        # A flat surface moves by the nearest whole number of voxels. A curved one lies
        # about a quarter of a voxel beyond the outermost centres.
        whole_voxels = np.floor(margins_mm / voxel_mm + 0.5)
        flat_radii_mm = whole_voxels * voxel_mm
        curved_radii_mm = margins_mm + voxel_mm / 4
        radii_mm = np.maximum(flat_radii_mm, curved_radii_mm)

        # With no margin to its sides, the ellipsoid is a needle that slips between
        # oblique voxels. So along such an axis, up to half a voxel counts as nothing.
        half_voxel_mm = voxel_mm / 2
        has_no_margin = margins_mm < half_voxel_mm
        is_near_axis = np.abs(offsets_lps) <= half_voxel_mm
        shares = np.where(has_no_margin & is_near_axis, 0, offsets_lps / radii_mm)

        squared_distance = (shares**2).sum(axis=-1)  # 1 on the surface
        return np.asarray(squared_distance < 1 + _SURFACE_TOLERANCE)

    def _holds_a_tip(self, offsets_lps: Floats, voxel_edges_lps: Floats) -> Bools:
        """For each offset, whether the voxel there holds the end of a half-axis.

        Such a voxel always counts, so that each of the six margins is reached.
        """
        tips_along_lps = np.diag(self.along_lps)
        tips_against_lps = np.diag(-self.against_lps)
        tips_lps = np.concatenate([tips_along_lps, tips_against_lps])

        to_voxels = np.linalg.inv(voxel_edges_lps)
        # This is indexed by row, column, tip and axis.
        from_tips_zyx = (offsets_lps[:, :, None] - tips_lps) @ to_voxels
        is_within_half_a_voxel = np.abs(from_tips_zyx) < 0.5
        holds_tip = is_within_half_a_voxel.all(axis=-1)
        return np.asarray(holds_tip.any(axis=-1))


def _runs_by_row(is_covered: Bools, dy: np.ndarray, dx: np.ndarray) -> dict[int, Run]:
    """Reduce each row to its first and last covered columns, and drop empty rows."""
    runs_by_row = {}
    for row_dy, is_covered_in_row in zip(dy.tolist(), is_covered, strict=True):
        covered_dx = dx[is_covered_in_row]
        if covered_dx.size:
            first_dx = int(covered_dx[0])
            last_dx = int(covered_dx[-1])
            runs_by_row[row_dy] = Run(first_dx, last_dx)
    return runs_by_row
