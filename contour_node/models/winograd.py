"""3D convolution with fewer multiplications, for CPUs.

Winograd's F(6, 3) along z makes a block of 6 output planes from 8 input planes. That
takes 8 plane convolutions in place of 18, and the planes still go through torch's own
fast kernels. Results differ from the direct ones by about 1e-6 of their size.

The inputs and the kernel are transformed along z, convolved plane by plane, and the
products are transformed back.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

_KERNEL_DEPTH = 3
_OUTPUT_PLANES = 6
_INPUT_PLANES = 8
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # the eighth point is infinity

_CHUNK_BYTES = 6 * 2**20  # a chunk and its products should stay in the cache
_BYTES_PER_VALUE = 4

# On smaller inputs, the transforms cost more than they save.
_MIN_CHANNELS = 32
_MIN_DEPTH = 12
_MIN_VALUES = 2**19


def _powers(count: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `count` coefficients at the points."""
    at_finite_points = np.vander(_POINTS, count, increasing=True)
    at_infinity = np.eye(count)[-1]
    return np.vstack([at_finite_points, at_infinity])


def _as_tensor(matrix: np.ndarray) -> Tensor:
    return torch.tensor(matrix, dtype=torch.float32)


_INPUT_TRANSFORM = _as_tensor(np.linalg.inv(_powers(_INPUT_PLANES)).T)
_KERNEL_TRANSFORM = _as_tensor(_powers(_KERNEL_DEPTH))
_OUTPUT_TRANSFORM = _as_tensor(_powers(_OUTPUT_PLANES).T)


def pays_off(features: Tensor, weight: Tensor) -> bool:
    """Whether `convolve` can do this convolution, and would be faster than torch."""
    if features.device.type != "cpu":
        return False
    if torch.is_autocast_enabled("cpu") or torch.is_grad_enabled():
        return False

    channels, kernel_depth = weight.shape[1:3]
    depth = features.shape[2]
    return (
        kernel_depth == _KERNEL_DEPTH
        and channels >= _MIN_CHANNELS
        and depth >= _MIN_DEPTH
        and features[0].numel() >= _MIN_VALUES
    )


def convolve(parts: list[Tensor], weight: Tensor) -> Tensor:
    """Like conv3d with stride 1 and "same" padding.

    The input comes as (batch, channels, z, y, x) parts, whose channels are taken side
    by side.
    """
    batch, _, depth, rows, columns = parts[0].shape
    outputs, channels = weight.shape[:2]
    kernels = _transform_kernels(weight, parts)

    block_count = math.ceil(depth / _OUTPUT_PLANES)
    block_bytes = _BYTES_PER_VALUE * _INPUT_PLANES * rows * columns * channels
    blocks_per_chunk = max(1, _CHUNK_BYTES // block_bytes)
    padded_depth = block_count * _OUTPUT_PLANES
    result = weight.new_empty(batch, padded_depth, rows, columns, outputs)

    for sample in range(batch):
        parts_zyxc = [part[sample].movedim(0, -1) for part in parts]
        for first in range(0, block_count, blocks_per_chunk):
            blocks = range(first, min(first + blocks_per_chunk, block_count))
            products = weight.new_empty(
                _INPUT_PLANES, len(blocks), rows, columns, outputs
            )
            _convolve_planes(parts_zyxc, kernels, blocks, out=products)
            _transform_output(products, blocks, out=result[sample])
    return result[:, :depth].movedim(-1, 1)


def _transform_kernels(weight: Tensor, parts: list[Tensor]) -> list[Tensor]:
    """For each part, its 2D kernels as (planes, outputs, channels, y, x)."""
    channels_last = torch.einsum("tz,oizyx->toyxi", _KERNEL_TRANSFORM, weight)
    widths = [part.shape[1] for part in parts]
    by_part = torch.split(channels_last, widths, dim=-1)
    return [kernels.contiguous().movedim(-1, 2) for kernels in by_part]


def _transform_input(features_zyxc: Tensor, blocks: range) -> Tensor:
    """The transformed input of some blocks, as (planes, blocks, y, x, channels)."""
    plane_shape = features_zyxc.shape[1:]
    planes = features_zyxc.new_empty(_INPUT_PLANES, len(blocks), *plane_shape)
    for number, block in enumerate(blocks):
        start = block * _OUTPUT_PLANES - 1
        stop = start + _INPUT_PLANES
        present = features_zyxc[max(start, 0) : stop]
        # Planes beyond either end are zero, so their columns are left out.
        missing_before = max(-start, 0)
        columns = slice(missing_before, missing_before + len(present))
        transform = _INPUT_TRANSFORM[:, columns]
        _mix_planes(transform, present, out=planes[:, number])
    return planes


def _convolve_planes(
    parts_zyxc: list[Tensor],
    kernels: list[Tensor],
    blocks: range,
    out: Tensor,
) -> None:
    """Convolve each transformed plane with its kernel, and sum over the parts."""
    for number, part_zyxc in enumerate(parts_zyxc):
        planes = _transform_input(part_zyxc, blocks)
        part_kernels = kernels[number]
        for plane, kernel, product in zip(planes, part_kernels, out, strict=True):
            batch = plane.movedim(-1, 1)  # this plane of every block
            convolved = conv2d(batch, kernel, padding="same")
            convolved = convolved.movedim(1, -1)
            if number == 0:
                product.copy_(convolved)
            else:
                product.add_(convolved)


def _transform_output(products: Tensor, blocks: range, out: Tensor) -> None:
    """Write the output planes of some blocks to their places in (z, y, x, outputs)."""
    for number, block in enumerate(blocks):
        start = block * _OUTPUT_PLANES
        target = out[start : start + _OUTPUT_PLANES]
        _mix_planes(_OUTPUT_TRANSFORM, products[:, number], out=target)


def _mix_planes(matrix: Tensor, planes: Tensor, out: Tensor) -> None:
    """Each row of the matrix makes one plane, as a weighted sum of the given ones."""
    torch.mm(matrix, planes.flatten(1), out=out.flatten(1))
