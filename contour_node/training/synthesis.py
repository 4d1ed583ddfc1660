"""Painting MR images from a label map.

The method follows Billot et al. 2023, doi:10.1016/j.media.2023.102789.
A seed must give the same image each time, so the order of the random draws matters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.modality import Modality
from contour_node.core.volume import AIR_HU, Volume
from contour_node.inference.preparation import MR_BRIGHT_PERCENTILE
from contour_node.inference.resampling import resample
from contour_node.training.random_fields import bias_field, smooth_field
from contour_node.training.tissues import Tissues

# A pair is the range of a uniform draw. A share is of the images. While an image is
# painted, air has the brightness 0 and bright tissue about 1.
BRIGHT_TISSUE = -AIR_HU  # in the finished image, as far above air as water is in CT

ANY_CONTRAST = "any"  # in which every tissue has a random brightness
ANY_CONTRAST_SHARE = 0.2
_ANY_BRIGHTNESS = 0.02, 1
_MIN_BRIGHT_TISSUE = 1e-3  # keeps a black palette from being divided by zero
_GAIN_SD = 0.1  # of the logarithm of the whole image's brightness

PIXEL_MM = 0.8, 2.2
THICK_SLICE_MM = 2.0, 6.0
THICK_SLICE_SHARE = 0.35
_BLUR_PER_VOXEL_SIZE = 0.5, 1
_BLUR_PER_RESOLUTION = 0.6, 1
_MIN_VOXEL_PER_RESOLUTION = 0.75
MAX_NOISE = 0.09
BIAS_STRENGTH = 0.12

LESION_SHARE = 0.5
LESION_RADIUS_MM = 5.0, 30.0
_LESION_SQUEEZE = 0.7, 1  # along each axis
_LESION_BRIGHTNESS = 0.05, 2
_LESION_KNOTS_ZYX = (4, 4, 4)
# These three are in units of the lesion's radius.
_LESION_ROUGHNESS = 0.2
_LESION_RIM_REACH = 0.8
_LESION_CORE_REACH = 0.2, 0.75

_SHADES = 8  # of each tissue
_SHADES_SPAN_SDS = 2.5  # the shades divide up this much of a standard normal field
_BLOTCH_MM = 5.0
_TEXTURE_STRENGTH = 0, 1.5  # multiplies the texture that tissues.ini gives
_MAX_LOG_SHADE = 1.2


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A map of tissues that is ready to be painted.

    Each tissue is split into blotches of a few shades, so that one look-up in a palette
    paints its texture too.
    """

    shades_zyx: NDArray[np.uint16]  # the tissue's row * _SHADES + the voxel's shade
    geometry: Geometry
    tissues: Tissues

    @classmethod
    def of(
        cls, rows_zyx: NDArray[np.uint16], geometry: Geometry, tissues: Tissues
    ) -> "LabelMap":
        """Make the map from each voxel's row in the tables of tissues."""
        shades_zyx = rows_zyx * _SHADES + _blotches(geometry)
        return cls(shades_zyx, geometry, tissues)

    @property
    def contrasts(self) -> list[str]:
        return [*self.tissues.brightness, ANY_CONTRAST]

    def paint(
        self,
        view: Geometry,
        random: Generator,
        contrast: str = "",
        resolution_mm: float = 0,
    ) -> Volume:
        """Paint a scan of the part in view, with bright tissue near 1000.

        Unless a contrast is named, one is chosen at random. No time is spent on detail
        that is finer than the resolution.
        """
        spacing_mm = _random_spacing_mm(random)
        blur_mm = _random_blur_mm(spacing_mm, resolution_mm, random)
        finest_mm = _MIN_VOXEL_PER_RESOLUTION * resolution_mm
        grid = view.upright(np.maximum(spacing_mm, finest_mm))

        box = self.geometry.box_around(grid.corners_lps(margin_voxels=1))
        palette = self._palette(contrast, random)
        painted_zyx = palette.take(self.shades_zyx[box])
        if random.random() < LESION_SHARE:
            self._add_lesion(painted_zyx, box, random)

        painted_grid = self.geometry.crop(box)
        image = resample(torch.from_numpy(painted_zyx), painted_grid, grid, 0, blur_mm)
        image *= bias_field(random, BIAS_STRENGTH, grid.shape)
        _add_noise(image, random)
        image *= BRIGHT_TISSUE
        return Volume(image.numpy(), grid, Modality.MR)

    def _palette(self, contrast: str, random: Generator) -> NDArray[np.float32]:
        """Choose a value for each shade of each tissue, scaled as a real scan is."""
        lowest, highest = self._brightness_ranges(contrast, random).T
        shade_factors = _random_shade_factors(self.tissues.texture, random)
        brightness = random.uniform(lowest, highest)
        palette = np.ravel(brightness[:, None] * shade_factors)
        palette[:_SHADES] = 0  # air

        bright_tissue = np.percentile(
            palette[_SHADES:],
            MR_BRIGHT_PERCENTILE,
            method="inverted_cdf",
            weights=self._voxels_per_shade,
        )
        scaled = palette / max(bright_tissue, _MIN_BRIGHT_TISSUE)
        gain = random.lognormal(0, _GAIN_SD)
        return np.asarray(scaled * gain, np.float32)

    def _brightness_ranges(self, contrast: str, random: Generator) -> Floats:
        """Return a row for each tissue, with its lowest and its highest brightness."""
        by_contrast = self.tissues.brightness
        if not contrast and random.random() >= ANY_CONTRAST_SHARE:
            contrast = random.choice(list(by_contrast))
        if contrast in by_contrast:
            return by_contrast[contrast]
        rows = len(self.tissues.texture)
        return np.tile(_ANY_BRIGHTNESS, (rows, 1))

    def _add_lesion(
        self, painted_zyx: NDArray[np.float32], box: Box, random: Generator
    ) -> None:
        """Paint a lump with a rim into the box, as a tumour, its oedema or a cavity.

        The structures stay as they are.
        """
        radius_mm = random.uniform(*LESION_RADIUS_MM)
        radii_mm = radius_mm * random.uniform(*_LESION_SQUEEZE, size=3)
        radii_voxels = np.ceil(radii_mm / self.geometry.spacing_mm).astype(int)
        centre = [random.integers(side.start, side.stop) for side in box]
        centre_voxel = Box.between(centre, np.add(centre, 1))
        lump = centre_voxel.grown(radii_voxels).overlap(box) or box

        distance = _distance_in_radii(lump, centre_voxel, radii_voxels)
        bumps = smooth_field(random, _LESION_KNOTS_ZYX, lump.shape)
        distance += _LESION_ROUGHNESS * bumps.numpy()

        rows_zyx = self.shades_zyx[lump] // _SHADES
        may_change = self.tissues.has_lesions[rows_zyx]
        lump_zyx = painted_zyx[lump.relative_to(box)]
        core_reach = random.uniform(*_LESION_CORE_REACH)
        for reach in (_LESION_RIM_REACH, core_reach):
            is_lesion = may_change & (distance < reach)
            lump_zyx[is_lesion] = random.uniform(*_LESION_BRIGHTNESS)

    @cached_property
    def _voxels_per_shade(self) -> Floats:
        """How many voxels have each shade of each tissue. Air is left out."""
        shade_count = len(self.tissues.texture) * _SHADES
        voxels = np.bincount(self.shades_zyx.ravel(), minlength=shade_count)
        return voxels[_SHADES:].astype(float)


def _blotches(grid: Geometry) -> NDArray[np.uint8]:
    """Give each voxel one of the shades, in blotches. A grid always gets the same."""
    size_mm = grid.shape * grid.spacing_mm
    knots_zyx = (size_mm / _BLOTCH_MM + 2).astype(int)
    random = np.random.default_rng(0)
    field = smooth_field(random, knots_zyx.tolist(), grid.shape)
    field *= _SHADES / _SHADES_SPAN_SDS
    field += _SHADES / 2
    field.clamp_(0, _SHADES - 1)
    return field.byte().numpy()


def _random_spacing_mm(random: Generator) -> Floats:
    """Choose cubic voxels or, for some images, thick slices along any one axis."""
    pixel_mm = random.uniform(*PIXEL_MM)
    spacing_mm = np.full(3, pixel_mm)
    if random.random() < THICK_SLICE_SHARE:
        slice_mm = random.uniform(*THICK_SLICE_MM)
        axis = random.integers(3)
        spacing_mm[axis] = slice_mm
    return spacing_mm


def _random_blur_mm(
    spacing_mm: Floats, resolution_mm: float, random: Generator
) -> Floats:
    by_scanner_mm = spacing_mm * random.uniform(*_BLUR_PER_VOXEL_SIZE)
    by_model_mm = resolution_mm * random.uniform(*_BLUR_PER_RESOLUTION)
    return np.maximum(by_scanner_mm, by_model_mm)


def _random_shade_factors(texture: Floats, random: Generator) -> Floats:
    """Choose how much brighter than its tissue each shade is, as (tissues, shades).

    They follow a random walk, so that neighbouring shades are alike.
    """
    rows = len(texture)
    walk = random.standard_normal((rows, _SHADES)).cumsum(axis=1)
    walk -= walk.mean(axis=1, keepdims=True)
    walk *= random.uniform(*_TEXTURE_STRENGTH, size=(rows, 1))
    walk *= texture[:, None]
    logarithms = walk.clip(-_MAX_LOG_SHADE, _MAX_LOG_SHADE)
    return np.asarray(np.exp(logarithms))


def _distance_in_radii(box: Box, centre_voxel: Box, radii_voxels: np.ndarray) -> Floats:
    """Measure each voxel's distance from the centre. It is 1 on the ellipsoid."""
    offsets_zyx = np.ogrid[box.relative_to(centre_voxel)]
    squared = np.zeros(box.shape)
    for offsets, radius in zip(offsets_zyx, radii_voxels, strict=True):
        squared += (offsets / radius) ** 2
    return np.sqrt(squared)


def _add_noise(image: Tensor, random: Generator) -> None:
    """Add noise in place. As in a magnitude image, no value ends below zero."""
    # torch draws normal numbers several times faster than numpy.
    seed = int(random.integers(2**62))
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(image.shape, generator=generator)
    strength = MAX_NOISE * random.random() ** 2
    image.add_(noise, alpha=strength)
    image.abs_()
