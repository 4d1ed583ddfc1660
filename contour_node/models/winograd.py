"""3D convolution with fewer multiplications, for processors.

Winograd's F(6, 3) along z turns 18 plane convolutions into 8, and the planes still go through
torch's own fast kernels. Results differ from the direct ones by about 1e-6 of their size.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_OUTPUTS = len(_POINTS) - 1
_INPUTS = _OUTPUTS + 2
_CHUNK_BYTES = 6 * 2**20  # a chunk and its products should stay in the cache


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial with `count` coefficients at each point, and at infinity."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_INPUT_TRANSFORM = torch.tensor(np.linalg.inv(_powers(_INPUTS)).T, dtype=torch.float32)
_KERNEL_TRANSFORM = torch.tensor(_powers(3), dtype=torch.float32)
_OUTPUT_TRANSFORM = torch.tensor(_powers(_OUTPUTS).T, dtype=torch.float32)


def pays_off(features: Tensor, weight: Tensor) -> bool:
    is_plain_cpu = features.device.type == "cpu" and not torch.is_autocast_enabled(
        "cpu"
    )
    is_large = (
        weight.shape[1] >= 32
        and features.shape[2] >= 12
        and features[0].numel() >= 2**19
    )
    return (
        is_plain_cpu
        and not torch.is_grad_enabled()
        and weight.shape[2] == 3
        and is_large
    )


def convolve(parts: list[Tensor], weight: Tensor) -> Tensor:
    """conv3d with stride 1 and same padding, over (batch, channels, z, y, x) parts side by side."""
    batch, _, depth, rows, columns = parts[0].shape
    kernels = torch.einsum("tz,oizyx->toyxi", _KERNEL_TRANSFORM, weight)
    blocks = -(-depth // _OUTPUTS)
    result = weight.new_empty(batch, blocks * _OUTPUTS, rows, columns, len(weight))
    step = max(1, _CHUNK_BYTES // (4 * _INPUTS * rows * columns * weight.shape[1]))
    widths = [part.shape[1] for part in parts]
    own_kernels = [
        own.contiguous().movedim(-1, 2) for own in torch.split(kernels, widths, dim=-1)
    ]
    for sample, target in enumerate(result):
        for first in range(0, blocks, step):
            chunk = range(first, min(first + step, blocks))
            products = weight.new_empty(_INPUTS, len(chunk), rows, columns, len(weight))
            for number, (part, kernel) in enumerate(
                zip(parts, own_kernels, strict=True)
            ):
                planes = _transform_input(part[sample].movedim(0, -1), chunk)
                for plane, own, product in zip(planes, kernel, products, strict=True):
                    convolved = conv2d(
                        plane.movedim(-1, 1), own, padding="same"
                    ).movedim(1, -1)
                    (product.add_ if number else product.copy_)(convolved)
            for product, block in zip(products.unbind(1), chunk, strict=True):
                output = target[block * _OUTPUTS : (block + 1) * _OUTPUTS]
                torch.mm(_OUTPUT_TRANSFORM, product.flatten(1), out=output.flatten(1))
    return result[:, :depth].movedim(-1, 1)


def _transform_input(features_zyxc: Tensor, blocks: range) -> Tensor:
    planes = features_zyxc.new_empty(_INPUTS, len(blocks), *features_zyxc.shape[1:])
    for plane, block in zip(planes.unbind(1), blocks, strict=True):
        start = block * _OUTPUTS - 1
        present = features_zyxc[max(start, 0) : start + _INPUTS]
        # Planes beyond either end are zero, so their columns are left out.
        transform = _INPUT_TRANSFORM[:, max(-start, 0) :][:, : len(present)]
        torch.mm(transform, present.flatten(1), out=plane.flatten(1))
    return planes
