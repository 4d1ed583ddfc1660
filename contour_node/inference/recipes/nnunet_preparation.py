"""Preparing a scan exactly as nnU-Net 2.8, TotalSegmentator 2.18 and CADS do."""

import numpy as np
import torch
from torch import Tensor

from contour_node.core.geometry import Floats, Geometry
from contour_node.core.mask import Mask
from contour_node.core.orientation import evenly_spaced, turned
from contour_node.core.volume import Volume
from contour_node.errors import HoldError
from contour_node.inference.recipes.nnunet_normalisation import normalised
from contour_node.inference.recipes.nnunet_resizing import (
    resize,
    thick_slice_axis,
    zoom_cubic,
    zoom_linear,
)
from contour_node.inference.resampling import resample
from contour_node.models.manifest import Manifest, NnUNetSettings

MAX_MODEL_VOXELS = 600_000_000
_SAME_POSITION_MM = 0.1
_ZOOMS = {"linear": zoom_linear, "cubic": zoom_cubic}


def prepare_as_nnunet(
    volume: Volume,
    manifest: Manifest,
    settings: NnUNetSettings,
    device: torch.device,
) -> tuple[Tensor, Geometry]:
    """Turn, zoom, crop, normalise, resize and transpose a scan, in that order."""
    values, grid = _in_training_orientation(volume, settings.orientation, device)
    # The other tools read the spacing from a NIfTI header, in single precision.
    header_mm = grid.spacing_mm.astype(np.float32).astype(float)
    model_mm = _model_spacing_mm(manifest, settings, header_mm)
    if np.prod(grid.shape * header_mm / model_mm) > MAX_MODEL_VOXELS:
        raise HoldError(
            f"The scan is too large for the fine grid of {manifest.name}: send less."
        )

    if settings.zoom != "none" and not np.array_equal(header_mm, model_mm):
        shape = _scaled_shape(grid, header_mm / model_mm, at_least=2)
        zoom = _ZOOMS[settings.zoom]
        values = zoom(values, shape.tolist())
        grid = _zoomed_grid(grid, shape)
        header_mm = model_mm

    nonzero = _nonzero_voxels(values, grid)
    values = values[nonzero.box]
    grid = grid.crop(nonzero.box)

    shape = _scaled_shape(grid, header_mm / model_mm, at_least=1)
    values = resize(
        source=normalised(values, nonzero, settings),
        shape=shape.tolist(),
        thick_axis=thick_slice_axis(header_mm, model_mm, settings),
        settings=settings,
    )
    axes = list(settings.transpose)
    return values.permute(axes), _resized_grid(grid, shape, axes)


def _in_training_orientation(
    volume: Volume,
    orientation: str,
    device: torch.device,
) -> tuple[Tensor, Geometry]:
    """Flip and permute the axes, so that an oblique scan stays oblique.

    Only an uneven or sheared scan is resampled, to make it even.
    """
    values = torch.from_numpy(volume.values_zyx).to(device)
    even_grid = evenly_spaced(volume.geometry)
    if not _has_same_slices(even_grid, volume.geometry):
        values = resample(values, volume.geometry, even_grid, volume.background)
    turn = turned(even_grid, orientation)
    return values.permute(turn.axes).flip(turn.flipped), turn.grid


def _has_same_slices(grid: Geometry, other: Geometry) -> bool:
    if grid.shape != other.shape:
        return False
    shifts_mm = np.abs(grid.positions_lps - other.positions_lps)
    return bool(shifts_mm.max() <= _SAME_POSITION_MM)


def _model_spacing_mm(
    manifest: Manifest,
    settings: NnUNetSettings,
    header_mm: Floats,
) -> Floats:
    """The spacing that the network wants, along the axes before they are transposed."""
    transpose_back = np.argsort(settings.transpose)
    spacing_mm: Floats = np.array(manifest.spacing_mm)[transpose_back]
    if settings.is_2d:  # it takes the slices as they come
        slice_axis = settings.transpose[0]
        spacing_mm[slice_axis] = header_mm[slice_axis]
    return spacing_mm


def _scaled_shape(grid: Geometry, factors: Floats, at_least: int) -> np.ndarray:
    sizes = np.rint(grid.shape * factors)
    return np.asarray(np.maximum(sizes, at_least), dtype=int)


def _nonzero_voxels(values: Tensor, grid: Geometry) -> Mask:
    is_nonzero = values != 0
    nonzero = Mask.of(grid, is_nonzero.cpu().numpy())
    if not nonzero:
        raise HoldError("Every pixel of the series is zero.")
    return nonzero


def _zoomed_grid(grid: Geometry, shape: np.ndarray) -> Geometry:
    """A zoom keeps the centres of the corner voxels in place."""
    steps_voxels = np.subtract(grid.shape, 1) / (shape - 1)
    return Geometry.regular(
        shape_zyx=shape,
        spacing_mm_zyx=grid.spacing_mm * steps_voxels,
        origin_lps=grid.positions_lps[0],
        directions_zyx=grid.directions_zyx,
    )


def _resized_grid(grid: Geometry, shape: np.ndarray, axes: list[int]) -> Geometry:
    """Resizing keeps the outer edges in place. The axes are then put in this order."""
    steps_voxels = grid.shape / shape
    spacing_mm = grid.spacing_mm * steps_voxels
    first_voxel = (steps_voxels - 1) / 2
    return Geometry.regular(
        shape_zyx=shape[axes],
        spacing_mm_zyx=spacing_mm[axes],
        origin_lps=grid.to_patient(first_voxel),
        directions_zyx=grid.directions_zyx[axes],
    )
