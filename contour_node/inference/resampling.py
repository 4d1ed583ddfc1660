"""Moving values from one grid in patient space to another."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Bools

_PARALLEL_TOLERANCE_VOXELS = 0.02
# This keeps a point on the very edge from depending on rounding.
_EDGE_SLACK_VOXELS = 1e-3
# Indices are rounded, so that a voxel that coincides with another is taken as it is.
_INDEX_DECIMALS = 4
_MIN_VARIANCE_MM2 = 1e-6
# Smaller weights become zero: denormal numbers would slow the products tenfold.
_MIN_WEIGHT = 1e-6
_CHUNK_VOXELS = 1_000_000


def resample(
    values_zyx: Tensor,
    source: Geometry,
    target: Geometry,
    outside: float,
    resolution_mm_zyx: ArrayLike = (0, 0, 0),
) -> Tensor:
    """Interpolate linearly, after smoothing away detail finer than a resolution.

    The resolution is given along the target's axes. Voxels beyond the source's edge
    get the value `outside`.
    """
    cosines = source.directions_zyx @ target.directions_zyx.T
    nearest_target_axes = np.abs(cosines).argmax(axis=1)
    resolution_mm = np.asarray(resolution_mm_zyx)[nearest_target_axes]
    smoothings = [
        _smoothing_matrix(source, axis, resolution_mm[axis]) for axis in range(3)
    ]

    indices_by_axis = _indices_if_parallel(source, target)
    if indices_by_axis is None:
        smoothed_zyx = apply_along_axes(values_zyx, smoothings)
        return _resample_oblique(smoothed_zyx, source, target, outside)
    return _resample_parallel(values_zyx, indices_by_axis, smoothings, outside)


def apply_along_axes(values_zyx: Tensor, matrices: list[Floats]) -> Tensor:
    """Multiply each axis by its matrix, of shape (new size, old size).

    The axis that shrinks most goes first, which leaves the least work for the others.
    """
    growths = [len(matrix) / matrix.shape[1] for matrix in matrices]
    for axis in np.argsort(growths, kind="stable"):
        matrix = torch.from_numpy(matrices[axis]).to(values_zyx)
        if axis == 0:
            values_zyx = torch.tensordot(matrix, values_zyx, dims=1)
        elif axis == 1:
            values_zyx = matrix @ values_zyx
        else:
            values_zyx = values_zyx @ matrix.T
    return values_zyx


def sample_at(values_czyx: Tensor, index_zyx: Tensor, padding: str) -> Tensor:
    """Interpolate every channel linearly at (z, y, x, 3) voxel indices."""
    shape_zyx = index_zyx.new_tensor(values_czyx.shape[1:])
    # torch wants (x, y, z) positions that run from -1 to 1 between the outer edges.
    positions_zyx = (2 * index_zyx + 1) / shape_zyx - 1
    positions_xyz = positions_zyx.flip(-1)
    batch = grid_sample(
        values_czyx[None],
        positions_xyz[None],
        mode="bilinear",
        padding_mode=padding,
        align_corners=False,
    )
    return batch[0]


def _indices_if_parallel(
    source: Geometry,
    target: Geometry,
) -> dict[int, Floats] | None:
    """Where the target's voxels lie along each source axis, by that axis.

    The keys are in the order of the target axes that run along them. The result is
    None where the grids are rotated or sheared against each other.
    """
    indices_by_axis = {}
    for target_axis, size in enumerate(target.shape):
        edge_in_target = np.zeros((size, 3))
        edge_in_target[:, target_axis] = np.arange(size)
        edge_in_source = source.to_index(target.to_patient(edge_in_target))

        cosines = source.directions_zyx @ target.directions_zyx[target_axis]
        source_axis = int(np.abs(cosines).argmax())
        travel_voxels = np.ptp(edge_in_source, axis=0)
        sideways_voxels = np.delete(travel_voxels, source_axis)
        if sideways_voxels.max() > _PARALLEL_TOLERANCE_VOXELS:
            return None
        indices_by_axis[source_axis] = edge_in_source[:, source_axis]

    if len(indices_by_axis) < 3:
        return None
    return indices_by_axis


def _resample_parallel(
    values_zyx: Tensor,
    indices_by_axis: dict[int, Floats],
    smoothings: list[Floats],
    outside: float,
) -> Tensor:
    """Between parallel grids, one matrix for each axis smooths and interpolates."""
    matrices = []
    for axis, size in enumerate(values_zyx.shape):
        interpolation = _interpolation_matrix(indices_by_axis[axis], size)
        matrices.append(interpolation @ smoothings[axis])
    resampled = apply_along_axes(values_zyx, matrices)

    for axis, size in enumerate(values_zyx.shape):
        is_inside = _is_inside(indices_by_axis[axis], size)
        beyond = torch.from_numpy(np.flatnonzero(~is_inside))
        resampled.index_fill_(axis, beyond.to(resampled.device), outside)

    target_order = list(indices_by_axis)
    return resampled.permute(target_order)


def _resample_oblique(
    values_zyx: Tensor,
    source: Geometry,
    target: Geometry,
    outside: float,
) -> Tensor:
    """Between any two grids, each voxel is looked up, a few slices at a time."""
    slices, rows, columns = target.shape
    chunk_depth = max(1, _CHUNK_VOXELS // (rows * columns))
    chunks = []
    for start in range(0, slices, chunk_depth):
        stop = min(start + chunk_depth, slices)
        target_index = np.mgrid[start:stop, :rows, :columns]
        target_index = np.moveaxis(target_index, 0, -1)
        source_index = source.to_index(target.to_patient(target_index))
        chunks.append(_sample_or_fill(values_zyx, source_index, outside))
    return torch.cat(chunks)


def _sample_or_fill(values_zyx: Tensor, index_zyx: Floats, outside: float) -> Tensor:
    is_inside = _is_inside(index_zyx, values_zyx.shape).all(axis=-1)
    index = torch.from_numpy(index_zyx).to(values_zyx)
    sampled = sample_at(values_zyx[None], index, padding="border")[0]
    keep = torch.from_numpy(is_inside).to(index.device)
    return sampled.where(keep, outside)


def _is_inside(index: Floats, size: ArrayLike) -> Bools:
    """Whether indices lie within the outer edges of the outer voxels."""
    size = np.asarray(size)
    centre = (size - 1) / 2
    reach = size / 2 + _EDGE_SLACK_VOXELS
    return np.asarray(np.abs(index - centre) <= reach)


def _interpolation_matrix(indices: Floats, size: int) -> Floats:
    """For each index, the weights of the voxels along an axis of this size."""
    indices = np.clip(indices, 0, size - 1)
    indices = indices.round(_INDEX_DECIMALS)
    voxels = np.arange(size)
    distances = np.abs(indices[:, None] - voxels)
    return np.asarray(np.maximum(1 - distances, 0))


def _smoothing_matrix(source: Geometry, axis: int, resolution_mm: float) -> Floats:
    """The Gaussian blur that brings one axis down to a resolution."""
    # A voxel of width w, interpolated linearly, blurs with variance w²/4. Only what is
    # still missing is added.
    voxel_mm = source.spacing_mm[axis]
    variance_mm2 = (resolution_mm**2 - voxel_mm**2) / 4
    if variance_mm2 <= _MIN_VARIANCE_MM2:
        return np.eye(source.shape[axis])

    centres_mm = source.axis_mm(axis)
    distances_mm = centres_mm[:, None] - centres_mm
    weights = np.exp(-(distances_mm**2) / (2 * variance_mm2))
    weights[weights < _MIN_WEIGHT] = 0
    if axis == 0:
        weights *= source.slab_mm  # a thick slice weighs more than a thin one
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights / totals)
