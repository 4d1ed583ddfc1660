"""Random values that change smoothly from voxel to voxel."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import interpolate

_BIAS_KNOTS_ZYX = (3, 3, 3)


def smooth_fields(
    random: Generator, count: int, knots_zyx: Sequence[int], shape_zyx: Sequence[int]
) -> Tensor:
    """Draw standard normal values at a few knots, and interpolate between them.

    The result has the shape (count, z, y, x).
    """
    values = random.standard_normal((count, *knots_zyx), dtype=np.float32)
    batch = torch.from_numpy(values)[None]
    fields = interpolate(batch, shape_zyx, mode="trilinear", align_corners=True)
    return fields[0]


def smooth_field(
    random: Generator, knots_zyx: Sequence[int], shape_zyx: Sequence[int]
) -> Tensor:
    """Draw a single field, of the shape (z, y, x)."""
    return smooth_fields(random, 1, knots_zyx, shape_zyx)[0]


def bias_field(random: Generator, strength: float, shape_zyx: Sequence[int]) -> Tensor:
    """Draw factors around 1 that shade an MR image as a receive coil does.

    The strength is the standard deviation of their logarithm at the knots.
    """
    field = smooth_field(random, _BIAS_KNOTS_ZYX, shape_zyx)
    return field.mul_(strength).exp_()
