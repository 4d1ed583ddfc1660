"""Margins in millimetres along the patient's own directions, on any grid."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from contour_node.core.box import Box
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Bools, Mask

MAX_MARGIN_MM = 100


@dataclass(frozen=True)
class Margin:
    """Between these six directions the margin follows an ellipsoid."""

    left: float
    posterior: float
    superior: float
    right: float
    anterior: float
    inferior: float

    @property
    def along_lps(self) -> Floats:
        return np.array([self.left, self.posterior, self.superior])

    @property
    def against_lps(self) -> Floats:
        return np.array([self.right, self.anterior, self.inferior])


def expand(mask: Mask, margin: Margin) -> Mask:
    if not mask:
        return mask
    box = _room_for(mask, margin)
    grown = _dilate(
        mask.within(box), mask.geometry, box, margin.along_lps, margin.against_lps
    )
    return Mask.of(mask.geometry, grown, box)


def shrink(mask: Mask, margin: Margin) -> Mask:
    """The edge of the scan is not a surface, so nothing is taken off there."""
    if not mask:
        return mask
    box = _room_for(mask, margin)
    outside = _dilate(
        ~mask.within(box), mask.geometry, box, margin.against_lps, margin.along_lps
    )
    return Mask.of(mask.geometry, ~outside, box)


def _room_for(mask: Mask, margin: Margin) -> Box:
    reach = max(*margin.along_lps, *margin.against_lps) + mask.geometry.slab_mm.max()
    corners = mask.geometry.crop(mask.box).corners_lps(margin_voxels=1)
    steps = mask.geometry.directions_zyx * reach
    return mask.geometry.box_around(
        np.concatenate([corners + s for s in (*steps, *-steps)])
    )


def _dilate(
    voxels: Bools, whole: Geometry, box: Box, along: Floats, against: Floats
) -> Bools:
    """Each row of the ellipsoid is one run of columns, so shifted whole arrays do the work."""
    _, rows, columns = voxels.shape
    shifts = _shifts_by_run(whole, box, along, against)
    pad = max(max(abs(first), abs(last)) for first, last in shifts)
    widened = np.pad(voxels, ((0, 0), (0, 0), (pad, 2 * pad)))
    grown, width = voxels.copy(), 1
    for first, last in sorted(shifts, key=lambda run: run[1] - run[0]):
        for _ in range(width, last - first + 1):
            widened[..., 1:] |= widened[..., :-1].copy()
            width += 1
        smeared = widened[..., pad - first : pad - first + columns]
        for sources, dz, dy in shifts[first, last]:
            targets = slice(sources.start + dz, sources.stop + dz)
            source_rows = slice(max(-dy, 0), max(rows - dy, 0))
            grown[targets, max(dy, 0) : max(rows + dy, 0)] |= smeared[
                sources, source_rows
            ]
    return grown


def _shifts_by_run(
    whole: Geometry, box: Box, along: Floats, against: Floats
) -> dict[tuple[int, int], list[tuple[slice, int, int]]]:
    """For each run of column offsets: the source slices, and the slice and row offsets."""
    positions, slabs = whole.positions_lps[box[0]], whole.slab_mm[box[0]]
    reach_mm = max(*along, *against) + max(slabs.max(), *whole.pixel_spacing_mm)
    reach = np.ceil(
        reach_mm / np.array([slabs.min() / 2, *whole.pixel_spacing_mm])
    ).astype(int)
    shifts = defaultdict(list)
    deepest = min(int(reach[0]), len(slabs) - 1)
    for dz in range(-deepest, deepest + 1):
        sources = np.arange(max(-dz, 0), min(len(slabs) - dz, len(slabs)))
        steps = np.column_stack(
            [positions[sources + dz] - positions[sources], slabs[sources]]
        )
        # Slices that lie alike towards their target share one footprint.
        changes = np.flatnonzero(np.diff(steps.round(2), axis=0).any(axis=1)) + 1
        for alike in np.split(np.arange(len(sources)), changes):
            step_lps, slab_mm = steps[alike[0], :3], steps[alike[0], 3]
            if abs(step_lps @ whole.normal) <= reach_mm:
                span = slice(int(sources[alike[0]]), int(sources[alike[-1]]) + 1)
                for dy, run in _footprint(
                    whole, step_lps, slab_mm, reach[1:], along, against
                ):
                    shifts[run].append((span, dz, dy))
    return shifts


def _footprint(
    grid: Geometry,
    step_lps: Floats,
    slab_mm: float,
    reach_yx: np.ndarray,
    along: Floats,
    against: Floats,
) -> list[tuple[int, tuple[int, int]]]:
    voxel_edges = (
        grid.directions_zyx * np.array([slab_mm, *grid.pixel_spacing_mm])[:, None]
    )
    sidestep_yx = np.rint(-step_lps @ np.linalg.pinv(voxel_edges[1:])).astype(int)
    dy, dx = (
        np.arange(-r, r + 1) + s for r, s in zip(reach_yx, sidestep_yx, strict=True)
    )
    offsets = (
        step_lps + dy[:, None, None] * voxel_edges[1] + dx[:, None] * voxel_edges[2]
    )
    margins, voxel_mm = (
        np.where(offsets > 0, along, against),
        np.linalg.norm(voxel_edges, axis=0),
    )
    # A flat surface moves by the nearest whole number of voxels. A curved one lies about a
    # quarter of a voxel beyond the outermost centres.
    radii = np.maximum(
        np.floor(margins / voxel_mm + 0.5) * voxel_mm, margins + voxel_mm / 4
    )
    # With no margin to its sides, the ellipsoid is a needle that slips between oblique voxels.
    is_slack = (margins < voxel_mm / 2) & (np.abs(offsets) <= voxel_mm / 2)
    inside = (np.where(is_slack, 0, offsets / radii) ** 2).sum(axis=-1) < 1 + 1e-3
    tips = np.concatenate([np.diag(along), np.diag(-against)])
    from_tips = (offsets[:, :, None] - tips) @ np.linalg.inv(voxel_edges)
    inside |= (np.abs(from_tips) < 0.5).all(axis=-1).any(axis=-1)
    return [
        (int(row), (int(dx[hits][0]), int(dx[hits][-1])))
        for row, hits in zip(dy, inside, strict=True)
        if hits.any()
    ]
