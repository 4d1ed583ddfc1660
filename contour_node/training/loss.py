"""The loss that training minimises."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

_CROSS_ENTROPY_WEIGHT = 10
_DICE_SMOOTHING = 1  # keeps the ratio defined where all is empty


def masked_loss(logits: Tensor, targets: Tensor, is_drawn: Tensor) -> Tensor:
    """Add the Dice loss and the cross-entropy, of only the labels that were drawn.

    Logits and targets have the shape (patches, labels, z, y, x), and `is_drawn` has the
    shape (patches, labels).
    """
    logits = logits.flatten(start_dim=2)
    targets = targets.flatten(start_dim=2)
    cross_entropy = _cross_entropy(logits, targets, is_drawn)
    dice_loss = _dice_loss(logits.sigmoid(), targets, is_drawn)
    return dice_loss + _CROSS_ENTROPY_WEIGHT * cross_entropy


def _cross_entropy(logits: Tensor, targets: Tensor, is_drawn: Tensor) -> Tensor:
    per_voxel = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    per_patch_and_label = per_voxel.mean(dim=2)
    return _mean_where(per_patch_and_label, is_drawn)


def _dice_loss(probabilities: Tensor, targets: Tensor, is_drawn: Tensor) -> Tensor:
    """Take each label's Dice over the whole batch, and average those that are in view.

    With squares in the denominator, a voxel that people disagree on keeps a middling
    probability. Plain Dice drives each voxel to 0 or 1.
    """
    overlap = _sum_of_products(probabilities, targets, is_drawn)
    predicted = _sum_of_products(probabilities, probabilities, is_drawn)
    wanted = _sum_of_products(targets, targets, is_drawn)
    numerator = 2 * overlap + _DICE_SMOOTHING
    denominator = predicted + wanted + _DICE_SMOOTHING
    dice = numerator / denominator
    is_in_view = wanted > 0
    return _mean_where(1 - dice, is_in_view)


def _sum_of_products(first: Tensor, second: Tensor, is_drawn: Tensor) -> Tensor:
    """For each label, sum over the voxels of the patches in which it was drawn."""
    per_patch_and_label: Tensor = torch.linalg.vecdot(first, second)
    return per_patch_and_label.where(is_drawn, 0).sum(dim=0)


def _mean_where(values: Tensor, is_counted: Tensor) -> Tensor:
    """Average the values that count. If none does, the result is 0."""
    total = values.where(is_counted, 0).sum()
    count = is_counted.sum().clamp(min=1)
    return total / count
