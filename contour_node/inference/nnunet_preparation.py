"""Preparing a scan exactly as nnU-Net 2.8, TotalSegmentator 2.18 and CADS do."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask
from contour_node.core.orientation import evenly_spaced, turned
from contour_node.core.volume import Volume
from contour_node.errors import HoldError
from contour_node.inference.resampling import apply_along_axes, resample
from contour_node.models.manifest import Manifest, NnUNetRecipe, Window

MAX_MODEL_VOXELS = 600_000_000
_ANISOTROPY = 3
_CHUNK_VOXELS = 2**21


def prepare_nnunet(
    volume: Volume, manifest: Manifest, recipe: NnUNetRecipe, device: torch.device
) -> tuple[Tensor, Geometry]:
    values, grid = in_own_orientation(volume, recipe, device)
    spacing_mm = np.array(manifest.spacing_mm)[np.argsort(recipe.transpose)]
    header_mm = grid.spacing_mm.astype(np.float32).astype(
        float
    )  # as a NIfTI file holds it
    if recipe.is_2d:
        spacing_mm[recipe.transpose[0]] = header_mm[recipe.transpose[0]]
    if np.prod(grid.shape * header_mm / spacing_mm) > MAX_MODEL_VOXELS:
        raise HoldError(
            f"The scan is too large for the fine grid of {manifest.name}: send less."
        )
    if recipe.zoom != "none" and not np.array_equal(header_mm, spacing_mm):
        shape = np.maximum(np.rint(grid.shape * (header_mm / spacing_mm)), 2).astype(
            int
        )
        values = (_zoom_linear if recipe.zoom == "linear" else _zoom_cubic)(
            values, shape.tolist()
        )
        steps = np.subtract(grid.shape, 1) / (shape - 1)
        grid = Geometry.regular(
            shape, grid.spacing_mm * steps, grid.positions_lps[0], grid.directions_zyx
        )
        header_mm = spacing_mm
    nonzero = Mask.of(grid, (values != 0).cpu().numpy())
    if not nonzero:
        raise HoldError("Every pixel of the series is zero.")
    values, grid = values[nonzero.box], grid.crop(nonzero.box)
    shape = np.maximum(np.rint(header_mm / spacing_mm * grid.shape), 1).astype(int)
    normalise = _normaliser(values, nonzero, recipe)
    values = _resize(
        values, normalise, shape, _separate_axis(header_mm, spacing_mm, recipe), recipe
    )
    steps, order = grid.shape / shape, list(recipe.transpose)
    origin = grid.to_patient((steps - 1) / 2)
    grid = Geometry.regular(
        shape[order],
        (grid.spacing_mm * steps)[order],
        origin,
        grid.directions_zyx[order],
    )
    return values.permute(order), grid


def in_own_orientation(
    volume: Volume, recipe: NnUNetRecipe, device: torch.device
) -> tuple[Tensor, Geometry]:
    """Flipped and permuted only, so an oblique scan stays oblique. An uneven one is made even."""
    values, even = (
        torch.from_numpy(volume.values_zyx).to(device),
        evenly_spaced(volume.geometry),
    )
    if even.shape != volume.geometry.shape or not np.allclose(
        even.positions_lps, volume.geometry.positions_lps, rtol=0, atol=0.1
    ):
        values = resample(values, volume.geometry, even, volume.background)
    grid, axes, flipped = turned(even, recipe.orientation)
    return values.permute(axes).flip(flipped), grid


def _zoom_linear(values: Tensor, shape: list[int]) -> Tensor:
    """scipy's zoom to the last bit, since truncation turns rounding noise into whole units."""
    taps = []
    for old, new in zip(values.shape, shape, strict=True):
        at = (torch.arange(new, dtype=torch.float64) * ((old - 1) / (new - 1))).clamp(
            max=old - 1
        )
        below, weight = (
            at.long().to(values.device),
            (1 - (at - at.floor())).to(values.device),
        )
        taps.append([(below, weight), ((below + 1).clamp(max=old - 1), 1 - weight)])
    zoomed = values.new_empty(shape)
    step = max(1, _CHUNK_VOXELS // 8 // zoomed[0].numel())
    for start in range(0, shape[0], step):
        planes = slice(start, start + step)
        total = torch.zeros_like(zoomed[planes], dtype=torch.float64)
        for (x, x_weight), (y, y_weight), (z, z_weight) in product(*reversed(taps)):
            corner = values[z[planes, None, None], y[:, None], x].double()
            total += (
                corner.mul_(x_weight)
                .mul_(y_weight[:, None])
                .mul_(z_weight[planes, None, None])
            )
        zoomed[planes] = total.trunc_()
    return zoomed


def _zoom_cubic(values: Tensor, shape: list[int]) -> Tensor:
    sizes = zip(values.shape, shape, strict=True)
    matrices = [_spline_matrix(old, new, 3, corners_aligned=True) for old, new in sizes]
    return apply_along_axes(values, matrices).trunc_()


def _spline_matrix(
    old: int, new: int, order: int, corners_aligned: bool = False
) -> Floats:
    """Splines are linear and separable, so scipy's result on unit vectors defines them."""
    at = (
        np.linspace(0, old - 1, new)
        if corners_aligned
        else (np.arange(new) + 0.5) * (old / new) - 0.5
    )
    mode = "mirror" if corners_aligned else "nearest"
    matrix = np.stack(
        [
            ndimage.map_coordinates(unit, [at], order=order, mode=mode)
            for unit in np.eye(old)
        ],
        axis=1,
    )
    return np.asarray(matrix * (np.abs(matrix) > 1e-9))  # denormal numbers are slow


def _normaliser(
    values: Tensor, nonzero: Mask, recipe: NnUNetRecipe
) -> Callable[[Box], Tensor]:
    """A function from a box of `values` to its normalised values; the whole is never copied."""
    scheme = recipe.normalisation
    if isinstance(scheme, Window):
        return lambda box: (
            values[box]
            .clamp(scheme.low, scheme.high)
            .sub_(scheme.mean)
            .div_(scheme.std)
        )
    if scheme == "masked z-score":
        mask = torch.from_numpy(ndimage.binary_fill_holes(nonzero.voxels_zyx)).to(
            values.device
        )
        std, mean = torch.std_mean(values[mask], correction=0)
        return lambda box: (values[box] - mean) / std.clamp(min=1e-8) * mask[box]
    if scheme == "z-score":
        std, mean = torch.std_mean(values, correction=0)
        return lambda box: (values[box] - mean) / std.clamp(min=1e-8)
    low, high = (
        (values.min(), values.max())
        if scheme == "0 to 1"
        else values.new_tensor([0, 1])
    )
    return lambda box: (values[box] - low) / (high - low).clamp(min=1e-8)


def _separate_axis(old_mm: Floats, new_mm: Floats, recipe: NnUNetRecipe) -> int | None:
    """The axis of thick slices, which are resized one by one."""
    uneven = [mm for mm in (old_mm, new_mm) if mm.max() / mm.min() > _ANISOTROPY]
    if recipe.separate_z is not None:
        uneven = [old_mm] * recipe.separate_z
    coarsest = np.flatnonzero(uneven[0] == uneven[0].max() if uneven else False)
    return int(coarsest[0]) if len(coarsest) == 1 else None


def _resize(
    values: Tensor,
    normalised: Callable[[Box], Tensor],
    shape: np.ndarray,
    separate: int | None,
    recipe: NnUNetRecipe,
) -> Tensor:
    """A spline overshoots, so its result is clipped to the range of what it was made from."""
    if values.shape == tuple(shape):
        return normalised(Box.of_shape(values.shape))
    axis = separate or 0
    others = [other for other in range(3) if other != axis]
    rows, columns = (
        torch.from_numpy(
            _spline_matrix(values.shape[other], shape[other], recipe.order)
        ).to(values)
        for other in others
    )
    planes = values.new_empty(values.shape[axis], *shape[others].tolist())
    ranges = values.new_empty(2, len(planes), 1, 1)
    step = max(1, _CHUNK_VOXELS * len(planes) // values.numel())
    for start in range(0, len(planes), step):
        part = slice(start, start + step)
        chunk = normalised(Box.of_shape(values.shape).with_side(axis, part)).movedim(
            axis, 0
        )
        planes[part] = rows @ chunk @ columns.T
        ranges[:, part] = torch.stack(
            [chunk.amin((1, 2), True), chunk.amax((1, 2), True)]
        )
    order = recipe.order if separate is None else recipe.order_z
    across = torch.from_numpy(_spline_matrix(len(planes), shape[axis], order)).to(
        values
    )
    if separate is not None:
        planes.clamp_(*ranges)
    resized: Tensor = torch.tensordot(across, planes, dims=1)
    return (
        resized.clamp_(ranges.min(), ranges.max())
        if separate is None
        else resized.movedim(0, axis)
    )
