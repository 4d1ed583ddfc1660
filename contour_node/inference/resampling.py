"""Moving values from one grid in patient space to another."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

from contour_node.core.geometry import Floats, Geometry

_PARALLEL_TOLERANCE_VOXELS = 0.02
_CHUNK_VOXELS = 1_000_000


def resample(
    values_zyx: Tensor,
    source: Geometry,
    target: Geometry,
    outside: float,
    resolution_mm_zyx: ArrayLike = (0, 0, 0),
) -> Tensor:
    """Interpolate linearly, after smoothing away detail finer than a resolution.

    The resolution is given along the target's axes. Beyond the source's edge lies `outside`.
    """
    nearest_target_axis = np.abs(
        source.directions_zyx @ target.directions_zyx.T
    ).argmax(axis=1)
    resolution_mm = np.asarray(resolution_mm_zyx)[nearest_target_axis]
    smoothing = [_smoothing(source, axis, resolution_mm[axis]) for axis in range(3)]
    lines = _parallel_lines(source, target)
    if lines is None:
        return _sample_anywhere(
            apply_along_axes(values_zyx, smoothing), source, target, outside
        )
    matrices = [
        _interpolation(lines[axis], source.shape[axis]) @ smoothing[axis]
        for axis in range(3)
    ]
    resampled = apply_along_axes(values_zyx, matrices)
    for axis, size in enumerate(source.shape):
        beyond = torch.from_numpy(np.flatnonzero(~_is_inside(lines[axis], size)))
        resampled.index_fill_(axis, beyond.to(resampled.device), outside)
    return resampled.permute(*lines)


def apply_along_axes(values_zyx: Tensor, matrices: list[Floats]) -> Tensor:
    """Multiply each axis by its (new size, old size) matrix, the one that shrinks most first."""
    for axis in np.argsort(
        [len(matrix) / matrix.shape[1] for matrix in matrices], kind="stable"
    ):
        matrix = torch.from_numpy(matrices[axis]).to(values_zyx)
        if axis == 0:
            values_zyx = torch.tensordot(matrix, values_zyx, dims=1)
        else:
            values_zyx = matrix @ values_zyx if axis == 1 else values_zyx @ matrix.T
    return values_zyx


def _parallel_lines(source: Geometry, target: Geometry) -> dict[int, Floats] | None:
    """For each target axis in turn, the one source axis that it runs along and the indices there.

    None where the grids are rotated or sheared against each other.
    """
    lines = {}
    for axis, size in enumerate(target.shape):
        index = source.to_index(
            target.to_patient(np.outer(np.arange(size), np.eye(3)[axis]))
        )
        along = int(
            np.abs(source.directions_zyx @ target.directions_zyx[axis]).argmax()
        )
        if np.delete(np.ptp(index, axis=0), along).max() > _PARALLEL_TOLERANCE_VOXELS:
            return None
        lines[along] = index[:, along]
    return lines if len(lines) == 3 else None


def _is_inside(index: Floats, size: ArrayLike) -> np.ndarray:
    # The slack keeps a point on the very edge from depending on rounding.
    return np.asarray(
        np.abs(index - (np.asarray(size) - 1) / 2) <= np.asarray(size) / 2 + 1e-3
    )


def _interpolation(index: Floats, size: int) -> Floats:
    at = np.clip(index, 0, size - 1).round(
        4
    )  # so that a voxel that coincides is taken as it is
    return np.asarray(np.maximum(1 - np.abs(at[:, None] - np.arange(size)), 0))


def _smoothing(source: Geometry, axis: int, resolution_mm: float) -> Floats:
    # A voxel of width w, interpolated linearly, blurs with variance w²/4: add what is missing.
    variance = (resolution_mm**2 - source.spacing_mm[axis] ** 2) / 4
    if variance <= 1e-6:
        return np.eye(source.shape[axis])
    centres = source.axis_mm(axis)
    weights = np.exp(-((centres[:, None] - centres) ** 2) / (2 * variance))
    weights[weights < 1e-6] = 0  # denormal numbers would slow the products tenfold
    if axis == 0:
        weights *= source.slab_mm
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _sample_anywhere(
    values_zyx: Tensor, source: Geometry, target: Geometry, outside: float
) -> Tensor:
    slices, rows, columns = target.shape
    step = max(1, _CHUNK_VOXELS // (rows * columns))
    chunks = []
    for start in range(0, slices, step):
        target_index = np.mgrid[start : min(start + step, slices), :rows, :columns]
        index = source.to_index(target.to_patient(np.moveaxis(target_index, 0, -1)))
        inside = torch.from_numpy(_is_inside(index, source.shape).all(axis=-1))
        at = torch.from_numpy(index).to(values_zyx)
        chunks.append(
            sample_at(values_zyx[None], at, "border")[0].where(
                inside.to(at.device), outside
            )
        )
    return torch.cat(chunks)


def sample_at(values_czyx: Tensor, index_zyx: Tensor, padding: str) -> Tensor:
    """Interpolate every channel linearly at (z, y, x, 3) voxel indices."""
    unit = (2 * index_zyx + 1) / index_zyx.new_tensor(values_czyx.shape[1:]) - 1
    return grid_sample(
        values_czyx[None], unit.flip(-1)[None], "bilinear", padding, False
    )[0]
