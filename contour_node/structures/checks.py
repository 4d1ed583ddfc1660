"""Checks on finished contours. A wrong side holds the job; the rest are for the planner's eye."""

from collections.abc import Iterator

import numpy as np

from contour_node.core.mask import Mask
from contour_node.errors import HoldError
from contour_node.structures.cleaning import midline_x
from contour_node.structures.morphology import components
from contour_node.structures.names import partner_of, side_of
from contour_node.structures.nomenclature import Check

MAX_OUTSIDE_SHARE = 0.02
MIN_ISLAND_SHARE = (
    0.25  # of the largest piece: a bigger one is a part, such as a second gland
)


def require_right_side(name: str, masks: dict[str, Mask], body: Mask) -> None:
    """Judged against the partner where that was found, and else against the body's midline."""
    side, mask = side_of(name), masks[name]
    if side is None or not mask:
        return
    partners = [
        other
        for other in masks
        if name != other and other.lower() == partner_of(name).lower()
    ]
    if partners and (partner := masks[partners[0]]):
        reference, reference_x = partners[0], partner.centroid_lps[0]
        if (mask & partner).volume_cc > mask.volume_cc / 2:
            raise HoldError(
                f"{name} lies on top of {reference}, so one is on the wrong side."
            )
    else:
        reference, reference_x = "the body's midline", midline_x(body, mask)
    if (mask.centroid_lps[0] > reference_x) != (side == "L"):
        raise HoldError(
            f"{name} is on the wrong side, to the patient's {'right' if side == 'L' else 'left'} "
            f"of {reference}: check the patient position recorded at the scanner."
        )


def findings(
    mask: Mask,
    body: Mask,
    volume_range_cc: tuple[float, float] | None,
    skip: frozenset[Check],
) -> Iterator[str]:
    """What a planner should look at, each as a phrase that follows the structure's name."""
    if not mask:
        if "empty" not in skip:
            yield "is empty and was left out"
        return
    if "gaps" not in skip and (gaps := _empty_planes(mask)):
        yield f"skips {gaps} slices"
    if "islands" not in skip and (islands := _islands(mask)):
        yield f"has {islands} stray islands"
    volume_cc = mask.volume_cc
    if (
        "outside" not in skip
        and (out := (mask - body).volume_cc) > MAX_OUTSIDE_SHARE * volume_cc
    ):
        yield f"has {out:.1f} cc outside the body"
    if "volume" not in skip and volume_range_cc:
        low, high = volume_range_cc
        if not low <= volume_cc <= high:
            yield f"has a volume of {volume_cc:.1f} cc, outside the usual {low:g} to {high:g}"
    if "cut_off" not in skip and is_cut_off(mask):
        yield "is cut off by the end of the scan"


def is_cut_off(mask: Mask) -> bool:
    sides = zip(mask.box, mask.geometry.shape, strict=True)
    return any(side.start == 0 or side.stop == size for side, size in sides)


def _empty_planes(mask: Mask) -> int:
    planes = np.moveaxis(mask.voxels_zyx, mask.geometry.axial_axis, 0)
    return int((~planes.any(axis=(1, 2))).sum())


def _islands(mask: Mask) -> int:
    sizes = components(mask.voxels_zyx, touching_at_corners=True)[1][1:]
    return int((sizes < MIN_ISLAND_SHARE * sizes.max()).sum())
