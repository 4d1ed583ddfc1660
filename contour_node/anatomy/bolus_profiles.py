"""Telling bolus from tissue by the order of the layers along rays from the surface.

Tissue shows skin, and then fat. Bolus shows an even plateau first, and only then the
skin. Every array of profiles is (rays, depth in mm), in Hounsfield units.
"""

from typing import NamedTuple

import numpy as np

from contour_node.core.mask import Bools

BOLUS_HU = (-140, 240)
SKIN_HU = (-25, 95)  # bolus of this density shows no border with the skin
FAT_HU = -45  # some voxels of any fat are below this
AIR_GAP_HU = -250
EVEN_WITHIN_HU = 20
MAX_COVER_MM = 6  # a mask, and the blur of the surface
MIN_THICKNESS_MM = 4
MAX_SKIN_MM = 6
MAX_SKIN_HU = 130  # with contrast agent, or with a sharp kernel
MAX_THICKNESS_MM = 32

_BENEATH_MM = 8
_LINE_MM = 4
PROFILE_MM = MAX_THICKNESS_MM + _BENEATH_MM


class _Proof(NamedTuple):
    """What a layer must show to count as bolus."""

    on_skin_share: float  # of its rays
    bare_share: float
    thickness_mm: float = MIN_THICKNESS_MM
    must_be_sheet: bool = True  # of one thickness, as no fat or muscle is


# By the highest density that each is for. The more like a tissue, the more is asked.
_PROOFS = {
    -72: _Proof(on_skin_share=0.45, bare_share=0.6),  # like fat
    -25: _Proof(on_skin_share=0.1, bare_share=0.15, must_be_sheet=False),
    25: _Proof(on_skin_share=0.1, bare_share=0.3),  # like water, or an eye
    95: _Proof(
        on_skin_share=0.3, bare_share=0.3, thickness_mm=8
    ),  # like muscle or skin
    np.inf: _Proof(on_skin_share=0.15, bare_share=0.3, must_be_sheet=False),
}
_SHEET_SPREAD = 0.25  # between the quartiles of its thickness, as a share of the median


class Plateaus(NamedTuple):
    """What each ray shows of a layer with a given density."""

    is_bare: Bools  # no brighter line, of skin or of a mask, lies outside it
    is_on_skin: Bools
    ends_mm: np.ndarray


def is_bolus(profiles: np.ndarray, level_hu: float) -> bool:
    """Judge a layer by all the rays that enter it."""
    found = plateaus(profiles, np.full(len(profiles), level_hu))
    proof = next(proof for limit_hu, proof in _PROOFS.items() if level_hu < limit_hu)
    thin_mm, usual_mm, thick_mm = np.percentile(found.ends_mm, [25, 50, 75])
    is_sheet = thick_mm - thin_mm <= max(_SHEET_SPREAD * usual_mm, 1)
    return bool(
        found.is_on_skin.mean() >= proof.on_skin_share
        and found.is_bare.mean() >= proof.bare_share
        and usual_mm >= proof.thickness_mm
        and (is_sheet or not proof.must_be_sheet)
    )


def surface_levels(profiles: np.ndarray) -> np.ndarray:
    """The density just under the surface, or NaN where that cannot be bare bolus."""
    plateau = profiles[:, 2:4]
    level_hu = plateau.mean(axis=1)
    is_flat = np.ptp(plateau, axis=1) < EVEN_WITHIN_HU
    outer_hu = profiles[:, :2].max(axis=1)
    is_bare = outer_hu < level_hu + EVEN_WITHIN_HU / 2
    may_be_bolus = is_flat & is_bare & is_within(level_hu, BOLUS_HU)
    return np.where(may_be_bolus, level_hu, np.nan)


def deeper_levels(profiles: np.ndarray, levels_hu: np.ndarray) -> np.ndarray:
    """Each level again, from its whole plateau. A mask blurs into the first part."""
    depths_mm = np.arange(profiles.shape[1])
    ends_mm = plateaus(profiles, levels_hu).ends_mm.clip(min=MIN_THICKNESS_MM)
    ends_mm = ends_mm[:, None]
    is_inner = (depths_mm >= ends_mm // 2) & (depths_mm < ends_mm)
    return np.asarray(profiles.mean(axis=1, where=is_inner))


def plateaus(profiles: np.ndarray, levels_hu: np.ndarray) -> Plateaus:
    """Find where each ray stays at its level, and look at what lies on either side."""
    depths_mm = np.arange(profiles.shape[1])
    above_level = profiles - levels_hu[:, None]
    is_level = np.abs(above_level) <= EVEN_WITHIN_HU
    stays_level = is_level[:, :-1] & is_level[:, 1:]
    starts_mm = stays_level.argmax(axis=1)
    is_up_to_start = depths_mm <= starts_mm[:, None]

    has_left = ~is_level & ~is_up_to_start
    has_left[:, MAX_THICKNESS_MM] = True
    ends_mm = has_left.argmax(axis=1)
    beneath_mm = ends_mm[:, None] + np.arange(_BENEATH_MM)
    beneath = np.take_along_axis(profiles, beneath_mm, axis=1)

    is_crossed = stays_level.any(axis=1) & (starts_mm <= MAX_COVER_MM)
    is_crossed &= ends_mm >= MIN_THICKNESS_MM
    is_line = is_up_to_start & (above_level > EVEN_WITHIN_HU / 2)
    is_on_skin = _is_skin(beneath, levels_hu, ends_mm) & (ends_mm < MAX_THICKNESS_MM)
    return Plateaus(
        is_bare=is_crossed & ~is_line.any(axis=1),
        is_on_skin=is_crossed & is_on_skin,
        ends_mm=ends_mm,
    )


def is_within(values: np.ndarray | float, limits: tuple[int, int]) -> Bools:
    low, high = limits
    return np.asarray((values >= low) & (values < high))


def _is_skin(beneath: np.ndarray, levels_hu: np.ndarray, ends_mm: np.ndarray) -> Bools:
    """Whether the values beneath a plateau are those of skin, with fat under it."""
    darkest_hu, brightest_hu = SKIN_HU
    first = beneath[:, :_LINE_MM]
    line_hu = first.max(axis=1)
    line_mm = first.argmax(axis=1, keepdims=True)
    past_line_mm = np.arange(_BENEATH_MM) - line_mm
    is_under_line = (past_line_mm > 0) & (past_line_mm < _LINE_MM)
    under_line_hu = np.where(is_under_line, beneath, np.inf).min(axis=1)
    is_line = (line_hu > levels_hu + 30) & (line_hu < brightest_hu)
    is_line &= under_line_hu < np.minimum(line_hu - 30, darkest_hu)
    has_air_gap = first.min(axis=1) < AIR_GAP_HU

    # Under denser bolus the skin does not stand out, but the fat does.
    close_beneath = beneath[:, : _LINE_MM + 1]
    has_fat = close_beneath.min(axis=1) < FAT_HU
    # The skin of the back is a thin plateau itself, with nothing brighter under it.
    may_be_skin = (levels_hu < MAX_SKIN_HU) & (ends_mm <= MAX_SKIN_MM)
    may_be_skin &= line_hu <= levels_hu + EVEN_WITHIN_HU
    is_skin = np.where(
        levels_hu < darkest_hu,
        is_line | has_air_gap,
        has_fat & ~may_be_skin,
    )
    has_patient = beneath[:, -1] > AIR_GAP_HU
    return np.asarray(is_skin & has_patient)
