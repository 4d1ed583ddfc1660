"""How closely two masks on one grid agree."""

import math
from dataclasses import dataclass

from contour_node.evaluation.surfaces import surface_distances
from contour_node.structures.mask import Mask

DEFAULT_TOLERANCE_MM = 3.0


@dataclass(frozen=True)
class Agreement:
    """Where a structure was missed, the overlaps are 0 and the distances infinite."""

    dice: float
    surface_dice: float
    hd95_mm: float


def dice(first: Mask, second: Mask) -> float:
    return 2 * (first & second).volume_cc / (first.volume_cc + second.volume_cc)


def agreement(auto: Mask, reference: Mask, tolerance_mm: float = DEFAULT_TOLERANCE_MM) -> Agreement:
    if not (auto and reference):
        return Agreement(0, 0, math.inf)
    both = surface_distances(auto, reference)
    close_mm2, all_mm2 = (sum(d.area_within(mm) for d in both) for mm in (tolerance_mm, math.inf))
    return Agreement(
        dice(auto, reference), close_mm2 / all_mm2, max(d.percentile_mm(95) for d in both)
    )
