"""The STAPLE consensus of several observers' masks (the method of Warfield et al.)."""

import numpy as np

from contour_node.core.box import Box
from contour_node.core.geometry import Floats
from contour_node.core.mask import Mask, union

_MARGIN_VOXELS = 2  # of background, around everything that anyone drew
_ITERATIONS = 200
_MIN_RATE = 1e-6  # no observer is taken to be always right, or always wrong


def staple(masks: list[Mask]) -> Mask:
    """Estimate the true structure, giving the more reliable observers more weight.

    Voxels with the same votes share one estimate. So the work is done once for each
    pattern of votes: a number with a bit for each observer.
    """
    grid = masks[0].geometry
    box = union(masks, grid).box.grown(_MARGIN_VOXELS)
    patterns_zyx = _vote_patterns(masks, box)
    voxel_counts = np.bincount(patterns_zyx.ravel())
    patterns = np.flatnonzero(voxel_counts)

    observers = np.arange(len(masks))
    votes = (patterns[:, None] >> observers) & 1
    probabilities = _probabilities_inside(votes, voxel_counts[patterns])

    inside_patterns = patterns[probabilities > 0.5]
    return Mask.of(grid, np.isin(patterns_zyx, inside_patterns), box)


def _vote_patterns(masks: list[Mask], box: Box) -> np.ndarray:
    patterns_zyx = np.zeros(box.shape, dtype=np.int32)
    for observer, mask in enumerate(masks):
        votes_zyx = mask.within(box)
        patterns_zyx |= votes_zyx.astype(np.int32) << observer
    return patterns_zyx


def _probabilities_inside(votes: np.ndarray, voxel_counts: np.ndarray) -> Floats:
    """Estimate, for each pattern, how likely its voxels are to be in the structure.

    `votes` has a row for each pattern and a column for each observer. The estimate and
    the observers' rates are improved in turn (expectation-maximisation).
    """
    probabilities = votes.mean(axis=1)
    prior = np.average(probabilities, weights=voxel_counts)
    for _ in range(_ITERATIONS):
        inside_counts = voxel_counts * probabilities
        outside_counts = voxel_counts * (1 - probabilities)
        sensitivities = _vote_rates(votes, inside_counts)
        false_positive_rates = _vote_rates(votes, outside_counts)

        inside = prior * _likelihoods(votes, sensitivities)
        outside = (1 - prior) * _likelihoods(votes, false_positive_rates)
        probabilities = inside / (inside + outside)
    return np.asarray(probabilities)


def _vote_rates(votes: np.ndarray, voxel_counts: Floats) -> Floats:
    """Find the share of these voxels that each observer drew."""
    rates = np.average(votes, axis=0, weights=voxel_counts)
    return np.asarray(rates.clip(_MIN_RATE, 1 - _MIN_RATE))


def _likelihoods(votes: np.ndarray, rates: Floats) -> Floats:
    """Find the chance of each pattern, if the observers draw a voxel at these rates."""
    chances = np.where(votes, rates, 1 - rates)
    return np.asarray(chances.prod(axis=1))
