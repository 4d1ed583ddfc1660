"""How closely two masks on one grid agree."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from contour_node.core.mask import Mask
from contour_node.evaluation.surfaces import added_path_mm, surface_distances

DEFAULT_TOLERANCE_MM = 3.0


def _metric(meaning: str, if_missed: float = 0) -> Any:
    """Declare a field of `Agreement`, with the definition that reports print."""
    return field(default=if_missed, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Agreement:
    """The geometric figures of an automatic structure against its reference.

    - Overlap, from 0 to 1: `dice` and `jaccard`.
    - Distance between the surfaces: `hausdorff_mm`, `hd95_mm` (the larger of the two
      one-way 95th percentiles) and `mean_distance_mm`. They are weighted by area.
    - With the tolerance: `surface_dice`, the share of both surfaces that lies within
      it, and `added_path_mm`, the length of reference contour that lies beyond it.
    - Size: `auto_cc` and `reference_cc`.
    - Position: `centroid_shift_mm`, and `upper_end_mm` and `lower_end_mm`, which are
      positive where the automatic end is the more superior.

    If either structure is empty, that is a miss: the overlaps and the surface Dice are
    0, and the distances and positions are infinite. These are the defaults.
    """

    dice: float = _metric("Twice the shared volume, over the sum of both volumes.")
    jaccard: float = _metric("The shared volume, over the volume of the union.")
    hausdorff_mm: float = _metric(
        "The largest distance from either surface to the other.",
        if_missed=math.inf,
    )
    hd95_mm: float = _metric(
        "The larger of the two one-way distances that 95% of a surface's area is "
        "within.",
        if_missed=math.inf,
    )
    mean_distance_mm: float = _metric(
        "The mean distance to the other surface, over both areas.",
        if_missed=math.inf,
    )
    surface_dice: float = _metric(
        "The share of both surfaces within the tolerance of the other."
    )
    added_path_mm: float = _metric(
        "The length of reference contour beyond the tolerance from the automatic one "
        "in its slice."
    )
    auto_cc: float = _metric("The automatic volume.")
    reference_cc: float = _metric("The reference volume.")
    centroid_shift_mm: float = _metric(
        "The distance between the centres of volume.",
        if_missed=math.inf,
    )
    upper_end_mm: float = _metric(
        "How far the automatic top lies above the reference's.",
        if_missed=math.inf,
    )
    lower_end_mm: float = _metric(
        "How far the automatic bottom lies above the reference's.",
        if_missed=math.inf,
    )


def dice(first: Mask, second: Mask) -> float:
    """Two empty masks score 0, as any miss does."""
    if not first and not second:
        return 0.0
    shared_cc = (first & second).volume_cc
    return 2 * shared_cc / (first.volume_cc + second.volume_cc)


def agreement(
    auto: Mask,
    reference: Mask,
    tolerance_mm: float = DEFAULT_TOLERANCE_MM,
) -> Agreement:
    """Measure how closely two masks on one grid agree. Either may be empty."""
    # These figures have a value even for a miss.
    sizes = Agreement(
        auto_cc=auto.volume_cc,
        reference_cc=reference.volume_cc,
        added_path_mm=added_path_mm(auto, reference, tolerance_mm),
    )
    if not auto or not reference:
        return sizes

    from_auto, from_reference = surface_distances(auto, reference)
    both_ways = (from_auto, from_reference)
    area_mm2 = sum(way.area_mm2 for way in both_ways)
    close_area_mm2 = sum(way.area_within_mm2(tolerance_mm) for way in both_ways)
    distance_times_area = sum(way.mm @ way.areas_mm2 for way in both_ways)

    overlap = dice(auto, reference)
    shift_lps = auto.centroid_lps - reference.centroid_lps
    return replace(
        sizes,
        dice=overlap,
        jaccard=overlap / (2 - overlap),
        hausdorff_mm=max(way.largest_mm for way in both_ways),
        hd95_mm=max(way.percentile_mm(95) for way in both_ways),
        mean_distance_mm=float(distance_times_area / area_mm2),
        surface_dice=close_area_mm2 / area_mm2,
        centroid_shift_mm=float(np.linalg.norm(shift_lps)),
        upper_end_mm=from_auto.top_mm - from_reference.top_mm,
        lower_end_mm=from_auto.bottom_mm - from_reference.bottom_mm,
    )


def on_common_slices(first: Mask, second: Mask) -> tuple[Mask, Mask]:
    """Cut both masks to the axial slices that both reach, if there are any.

    This is for the cord or the oesophagus, which people stop drawing at different
    levels.
    """
    grid = first.geometry
    axis = grid.axial_axis
    first_side = first.box[axis]
    second_side = second.box[axis]
    start = max(first_side.start, second_side.start)
    stop = min(first_side.stop, second_side.stop)
    if start >= stop:
        return first, second

    box = grid.whole.with_side(axis, slice(start, stop))
    first_cut = Mask.of(grid, first.within(box), box)
    second_cut = Mask.of(grid, second.within(box), box)
    return first_cut, second_cut
