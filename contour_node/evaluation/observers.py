"""Several people's drawings of the same organs, and where a model stands among them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from contour_node.core.mask import Mask, union
from contour_node.evaluation.drawings import Canvas, Drawing
from contour_node.evaluation.metrics import dice
from contour_node.structures.aliases import Aliases

MODEL = "model"
MAX_OBSERVERS = 20


def staple(masks: list[Mask]) -> Mask:
    """Warfield's consensus. Voxels with the same votes share one estimate."""
    either = union(masks, masks[0].geometry)
    box = either.box.grown(2)
    codes = sum(mask.within(box).astype(np.int32) << n for n, mask in enumerate(masks))
    counts = np.bincount(np.ravel(codes), minlength=2 ** len(masks))
    seen = np.flatnonzero(counts)
    votes, counts_seen = seen[:, None] >> np.arange(len(masks)) & 1, counts[seen]
    truth = votes.mean(axis=1)
    prior = np.average(truth, weights=counts_seen)
    for _ in range(200):
        sensitivity = np.average(votes, axis=0, weights=counts_seen * truth).clip(
            1e-6, 1 - 1e-6
        )
        false_rate = np.average(votes, axis=0, weights=counts_seen * (1 - truth)).clip(
            1e-6, 1 - 1e-6
        )
        inside, outside = (
            np.where(votes, rate, 1 - rate).prod(axis=1)
            for rate in (sensitivity, false_rate)
        )
        truth = prior * inside / (prior * inside + (1 - prior) * outside)
    return Mask.of(either.geometry, np.isin(codes, seen[truth > 0.5]), box)


def with_suffix(drawing: Drawing, suffix: str, all_suffixes: list[str]) -> Drawing:
    """One observer's part of a file that holds several, told apart by the ends of the names."""
    others = tuple(each for each in all_suffixes if len(each) > len(suffix))
    own = {
        n.removesuffix(suffix): r
        for n, r in drawing.rois.items()
        if n.endswith(suffix) and not n.endswith(others)
    }
    return replace(drawing, rois=own)


def compare_observers(
    observers: dict[str, Drawing], auto: Drawing | None, aliases: Aliases
) -> Iterator[dict[str, Any]]:
    """For each structure that two observers drew, a row for each drawing, best first.

    The rank is by mean Dice against the other observers, which gives nobody credit for their
    own share in the consensus.
    """
    drawings = observers | ({MODEL: auto} if auto else {})
    canvas = Canvas(list(drawings.values()))
    names = {
        who: {aliases.name_for(own): own for own in each.rois}
        for who, each in drawings.items()
    }
    for structure in sorted({name for who in observers for name in names[who]}):
        own = {
            who: names[who][structure] for who in drawings if structure in names[who]
        }
        if len(people := [who for who in own if who != MODEL]) < 2:
            continue
        grid = canvas.grid_for([drawings[who].rois[name] for who, name in own.items()])
        masks = {MODEL: Mask.empty(grid)} if auto else {}
        masks |= {
            who: canvas.fill(drawings[who], name, grid) for who, name in own.items()
        }
        pairs = {
            frozenset(two): dice(*(masks[who] for who in two))
            for two in combinations(masks, 2)
        }
        against = {
            who: {p: pairs[frozenset((who, p))] for p in people if p != who}
            for who in masks
        }
        consensus = staple([masks[who] for who in people])
        for rank, who in enumerate(
            sorted(masks, key=lambda who: -fmean(against[who].values())), 1
        ):
            yield {
                "structure": structure,
                "observer": who,
                "rank": rank,
                "mean_dice": fmean(against[who].values()),
                "staple_dice": dice(masks[who], consensus),
                "volume_cc": masks[who].volume_cc,
                "staple_cc": consensus.volume_cc,
                "pairwise_dice": against[who],
            }
