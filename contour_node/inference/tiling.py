"""Running a network over a volume that is larger than its patch."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from contour_node.catalogue.manifest import Ints
from contour_node.imaging.geometry import Box


def tile_boxes(shape: tuple[int, ...], patch: Ints, step: float) -> list[Box]:
    """Spread evenly, no further apart than `step` patches."""
    sides = []
    for size, width in zip(shape, patch, strict=True):
        count = int(np.ceil((size - width) / (width * step))) + 1
        starts = np.round(np.linspace(0, size - width, count)).astype(int).tolist()
        sides.append([slice(start, start + width) for start in starts])
    return list(product(*sides))


def centre_weights(patch: Ints) -> Tensor:
    z, y, x = (torch.exp(-0.5 * ((torch.arange(n) - n // 2) / (n / 8)) ** 2) for n in patch)
    return z[:, None, None] * y[:, None] * x


def blend(
    predict: Callable[[Tensor], Tensor], channels: Tensor, boxes: list[Box], outputs: int
) -> Tensor:
    """The tiles' outputs, averaged with most weight on each tile's centre."""
    z, y, x = (side.stop - side.start for side in boxes[0])
    weights = centre_weights((z, y, x)).to(channels.device)
    total = channels.new_zeros(outputs, *channels.shape[1:])
    total_weight = channels.new_zeros(channels.shape[1:])
    for box in boxes:
        total[:, *box].addcmul_(predict(channels[:, *box][None])[0], weights)
        total_weight[box] += weights
    return total.div_(total_weight)
