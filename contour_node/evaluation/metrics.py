"""How closely two masks on one grid agree."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from contour_node.core.mask import Mask
from contour_node.evaluation.surfaces import added_path_mm, surface_distances

DEFAULT_TOLERANCE_MM = 3.0


def _metric(meaning: str, if_missed: float) -> Any:
    return field(default=if_missed, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Agreement:
    """The defaults are those of a miss."""

    dice: float = _metric("Twice the shared volume, over the sum of both volumes.", 0)
    jaccard: float = _metric("The shared volume, over the volume of the union.", 0)
    hausdorff_mm: float = _metric(
        "The largest distance from either surface to the other.", math.inf
    )
    hd95_mm: float = _metric(
        "The larger of the two one-way distances that 95% of a surface's area is within.",
        math.inf,
    )
    mean_distance_mm: float = _metric(
        "The mean distance to the other surface, over both areas.", math.inf
    )
    surface_dice: float = _metric(
        "The share of both surfaces within the tolerance of the other.", 0
    )
    added_path_mm: float = _metric(
        "The length of reference contour beyond the tolerance from the automatic one in its slice.",
        0,
    )
    auto_cc: float = _metric("The automatic volume.", 0)
    reference_cc: float = _metric("The reference volume.", 0)
    centroid_shift_mm: float = _metric(
        "The distance between the centres of volume.", math.inf
    )
    upper_end_mm: float = _metric(
        "How far the automatic top lies above the reference's.", math.inf
    )
    lower_end_mm: float = _metric(
        "How far the automatic bottom lies above the reference's.", math.inf
    )


def dice(first: Mask, second: Mask) -> float:
    return 2 * (first & second).volume_cc / (first.volume_cc + second.volume_cc)


def agreement(
    auto: Mask, reference: Mask, tolerance_mm: float = DEFAULT_TOLERANCE_MM
) -> Agreement:
    always = {
        "auto_cc": auto.volume_cc,
        "reference_cc": reference.volume_cc,
        "added_path_mm": added_path_mm(auto, reference, tolerance_mm),
    }
    if not (auto and reference):
        return Agreement(**always)
    both, overlap = surface_distances(auto, reference), dice(auto, reference)
    close_mm2, all_mm2 = (
        sum(d.area_within(mm) for d in both) for mm in (tolerance_mm, math.inf)
    )
    lower, upper = np.subtract(both[0].z_range_mm, both[1].z_range_mm)
    return Agreement(
        dice=overlap,
        jaccard=overlap / (2 - overlap),
        hausdorff_mm=float(max(each.mm.max() for each in both)),
        hd95_mm=max(each.percentile_mm(95) for each in both),
        mean_distance_mm=float(
            sum(each.mm @ each.areas_mm2 for each in both) / all_mm2
        ),
        surface_dice=close_mm2 / all_mm2,
        centroid_shift_mm=float(
            np.linalg.norm(auto.centroid_lps - reference.centroid_lps)
        ),
        upper_end_mm=float(upper),
        lower_end_mm=float(lower),
        **always,
    )


def on_common_slices(first: Mask, second: Mask) -> tuple[Mask, Mask]:
    """For the cord or the oesophagus, which people stop drawing at different levels."""
    grid, axis = first.geometry, first.geometry.axial_axis
    start, stop = (
        max(first.box[axis].start, second.box[axis].start),
        min(first.box[axis].stop, second.box[axis].stop),
    )
    if start >= stop:
        return first, second
    box = grid.whole.with_side(axis, slice(start, stop))
    return Mask.of(grid, first.within(box), box), Mask.of(grid, second.within(box), box)
