"""MR images painted from a label map, after Billot et al. 2023, doi:10.1016/j.media.2023.102789."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from contour_node.core.box import Box
from contour_node.core.geometry import Floats, Geometry
from contour_node.core.modality import Modality
from contour_node.core.volume import AIR_HU, Volume
from contour_node.inference.preparation import MR_BRIGHT_PERCENTILE
from contour_node.inference.resampling import resample
from contour_node.training.tissues import Tissues

ANY_CONTRAST = "any"  # every tissue at random
ANY_CONTRAST_SHARE = 0.2
PIXEL_MM = 0.8, 2.2
THICK_SLICE_MM = 2.0, 6.0
THICK_SLICE_SHARE = 0.35
LESION_RADIUS_MM = 5.0, 30.0
LESION_SHARE = 0.5
MAX_NOISE = 0.09  # as a share of bright tissue
SHADING = 0.12
_SHADES = 8
_TEXTURE_MM = 5.0


def smooth_field(
    random: Generator, knots: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """(channels, z, y, x) standard normal values at the knots, interpolated to the shape."""
    values = torch.from_numpy(random.standard_normal(knots, dtype=np.float32))
    return interpolate(values[None], shape, mode="trilinear", align_corners=True)[0]


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Each tissue is split into blotches of a few shades, so one lookup paints its texture too."""

    shades_zyx: NDArray[np.uint16]
    geometry: Geometry
    tissues: Tissues

    @classmethod
    def of(
        cls, rows_zyx: NDArray[np.uint16], geometry: Geometry, tissues: Tissues
    ) -> "LabelMap":
        knots = (geometry.shape * geometry.spacing_mm / _TEXTURE_MM + 2).astype(int)
        field = smooth_field(np.random.default_rng(0), (1, *knots), geometry.shape)[0]
        blotches = (
            field.mul_(_SHADES / 2.5).add_(_SHADES / 2).clamp_(0, _SHADES - 1).byte()
        )
        return cls(rows_zyx * _SHADES + blotches.numpy(), geometry, tissues)

    @property
    def contrasts(self) -> list[str]:
        return [*self.tissues.brightness, ANY_CONTRAST]

    def picture(
        self,
        view: Geometry,
        random: Generator,
        contrast: str = "",
        resolution_mm: float = 0,
    ) -> Volume:
        """A scan of the part in view, with bright tissue near 1000.

        No time is spent on detail finer than the resolution.
        """
        spacing_mm = np.full(3, random.uniform(*PIXEL_MM))
        if random.random() < THICK_SLICE_SHARE:
            spacing_mm[random.integers(3)] = random.uniform(*THICK_SLICE_MM)
        blur_mm = np.maximum(
            spacing_mm * random.uniform(0.5, 1), resolution_mm * random.uniform(0.6, 1)
        )
        grid = view.upright(np.maximum(spacing_mm, 0.75 * resolution_mm))
        box = self.geometry.box_around(grid.corners_lps(1))
        painted = self._palette(contrast, random).take(self.shades_zyx[box])
        if random.random() < LESION_SHARE:
            self._add_lesion(painted, box, random)
        image = resample(
            torch.from_numpy(painted), self.geometry.crop(box), grid, 0, blur_mm
        )
        image *= smooth_field(random, (1, 3, 3, 3), grid.shape)[0].mul_(SHADING).exp_()
        noise = torch.randn(grid.shape, generator=_generator(random))
        image.add_(noise, alpha=MAX_NOISE * random.random() ** 2).abs_()
        return Volume(image.mul_(-AIR_HU).numpy(), grid, Modality.MR)

    def _palette(self, contrast: str, random: Generator) -> NDArray[np.float32]:
        """A value for each shade of each tissue, scaled as a real scan will be."""
        tissues, rows = self.tissues, len(self.tissues.texture)
        if not contrast and random.random() >= ANY_CONTRAST_SHARE:
            contrast = random.choice(list(tissues.brightness))
        low, high = tissues.brightness.get(contrast, np.tile([0.02, 1], (rows, 1))).T
        walk = random.standard_normal((rows, _SHADES)).cumsum(axis=1)
        walk = (walk - walk.mean(axis=1, keepdims=True)) * random.uniform(
            0, 1.5, (rows, 1)
        )
        shades = np.exp((tissues.texture[:, None] * walk).clip(-1.2, 1.2))
        palette = (random.uniform(low, high)[:, None] * shades).ravel()
        palette[:_SHADES] = 0
        bright = np.percentile(
            palette[_SHADES:],
            MR_BRIGHT_PERCENTILE,
            method="inverted_cdf",
            weights=self._voxels,
        )
        return np.asarray(
            palette / max(bright, 1e-3) * random.lognormal(0, 0.1), np.float32
        )

    def _add_lesion(
        self, painted: NDArray[np.float32], box: Box, random: Generator
    ) -> None:
        """A lump with a rim, as a tumour, its oedema or a cavity. The structures ignore it."""
        radii = random.uniform(*LESION_RADIUS_MM) * random.uniform(0.7, 1, 3)
        radii = np.ceil(radii / self.geometry.spacing_mm).astype(int)
        centre = [random.integers(side.start, side.stop) for side in box]
        lump = Box.between(centre, np.add(centre, 1)).grown(radii)
        lump = lump.overlap(box) or box
        axes = zip(np.ogrid[lump], centre, radii, strict=True)
        distance = np.sqrt(sum(((at - c) / r) ** 2 for at, c, r in axes))
        distance += 0.2 * smooth_field(random, (1, 4, 4, 4), distance.shape)[0].numpy()
        may_change = self.tissues.has_lesions[self.shades_zyx[lump] // _SHADES]
        here = painted[lump.relative_to(box)]
        for reach in (0.8, random.uniform(0.2, 0.75)):
            here[may_change & (distance < reach)] = random.uniform(0.05, 2)

    @cached_property
    def _voxels(self) -> Floats:
        """How many have each shade, without air."""
        count = len(self.tissues.texture) * _SHADES
        return np.bincount(self.shades_zyx.ravel(), minlength=count)[_SHADES:].astype(
            float
        )


def _generator(random: Generator) -> torch.Generator:
    """torch draws normal numbers several times faster than numpy."""
    return torch.Generator().manual_seed(int(random.integers(2**62)))
