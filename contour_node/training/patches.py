"""Drawing augmented training patches."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import avg_pool3d, pad

from contour_node.core.geometry import Floats
from contour_node.core.volume import AIR_HU
from contour_node.inference.resampling import sample_at
from contour_node.models.manifest import Manifest
from contour_node.structures.symmetry import mirror_images
from contour_node.training.sources import ANYWHERE, Source
from contour_node.training.synthesis import smooth_field

STRUCTURE_SHARE = (
    0.72  # of patches are drawn around a structure, the rest anywhere in a body
)
# A head lies in a mask for CT, and freely in an MR coil.
MAX_ROTATION_DEGREES_ZYX = {"CT": (12, 8, 15), "MR": (25, 20, 35)}
MAX_BEND_VOXELS = 1.7  # the standard deviation of the elastic deformation
SCAN_END_SHARE = 0.15  # of patches are cut as if the scan ended there


class PatchSampler:
    def __init__(self, sources: list[Source], manifest: Manifest) -> None:
        self._sources = sources
        names = manifest.label_names
        # Drawn per label, not per voxel: otherwise a thin organ is rarely seen and is never learnt.
        self._holders = [
            (label, holders)
            for label in range(len(names))
            if (holders := [source for source in sources if label in source.centres])
        ]
        self._mirrored = mirror_images(list(names))
        # A network that does not pool across thick slices is shown them unturned.
        is_thick = np.array(manifest.stages[-1].stride) == 1
        self._max_degrees = np.array(MAX_ROTATION_DEGREES_ZYX[manifest.modality]) * (
            is_thick | ~is_thick.any()
        )
        self._max_bend_mm = (
            torch.tensor(manifest.spacing_mm)
            * MAX_BEND_VOXELS
            * torch.tensor(~is_thick)
        )
        self._is_mr = manifest.modality == "MR"
        axes = [
            (torch.arange(size) - (size - 1) / 2) * step
            for size, step in zip(manifest.patch, manifest.spacing_mm, strict=True)
        ]
        self._offsets_mm = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        self._reach_mm = self._offsets_mm[-1, -1, -1].numpy()

    def batch(
        self, size: int, random: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Images (batch, z, y, x) in HU, targets (batch, labels, z, y, x), and which are drawn."""
        images, targets, drawn = zip(
            *(self._patch(random) for _ in range(size)), strict=True
        )
        return torch.stack(images), torch.stack(targets), torch.stack(drawn)

    def _patch(self, random: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        label, sources = ANYWHERE, self._sources
        if random.random() < STRUCTURE_SHARE:
            label, sources = self._holders[random.integers(len(self._holders))]
        source = sources[random.integers(len(sources))]
        centre = source.centres[label][
            random.integers(len(source.centres[label]))
        ].numpy()
        shift_mm = random.uniform(-0.6, 0.6, 3) * self._reach_mm
        image, target = self._cut(source, centre + shift_mm / source.spacing_mm, random)
        if len(image) > 1 and random.random() < SCAN_END_SHARE:
            depth = int(random.integers(1, len(image) // 2 + 1))
            beyond = slice(depth) if random.random() < 0.5 else slice(-depth, None)
            image[beyond] = target[:, beyond] = 0
        if self._is_mr:
            image = _vary_mr_contrast(image, random)
        image, drawn = _vary_intensity(image, random) + AIR_HU, source.drawn
        if self._mirrored and random.random() < 0.5:
            return (
                image.flip(-1),
                target[self._mirrored].flip(-1),
                drawn[self._mirrored],
            )
        return image, target, drawn

    def _cut(
        self, source: Source, centre: Floats, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        degrees = random.triangular(-1, 0, 1, 3) * self._max_degrees
        turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        scale = random.uniform(0.9, 1.1) * random.uniform(0.94, 1.06, 3)
        to_index = torch.from_numpy(turn * scale / source.spacing_mm).float()
        bends = smooth_field(random, (3, 4, 4, 4), self._offsets_mm.shape[:3]).movedim(
            0, -1
        )
        offsets_mm = self._offsets_mm + bends * (random.random() * self._max_bend_mm)
        index = offsets_mm @ to_index + torch.from_numpy(centre).float()
        image = source.above_air_hu(index, random)
        target = torch.zeros(len(source.drawn), *image.shape)
        low, high = index.flatten(0, 2).aminmax(dim=0)
        for label, (cover, corner) in source.covers.items():
            if (high > corner - 1).all() and (
                low < corner + torch.tensor(cover.shape)
            ).all():
                target[label] = _steepened(
                    sample_at(cover[None].float(), index - corner, "zeros")[0]
                )
        return image, target


def _steepened(cover: Tensor) -> Tensor:
    """Interpolation blurs a mask, and a network that learns the blur draws thin parts too thin."""
    return cover.sub_(0.45).mul_(4).add_(0.5).clamp_(0, 1)


def _vary_mr_contrast(above_air: Tensor, random: np.random.Generator) -> Tensor:
    """Another sequence and another coil."""
    shading = (0.15 * smooth_field(random, (1, 3, 3, 3), above_air.shape)[0]).exp()
    gamma = float(np.exp(random.normal(0, 0.2)))
    return 1000 * (above_air.clamp(min=0) / 1000) ** gamma * shading


def _vary_intensity(above_air_hu: Tensor, random: np.random.Generator) -> Tensor:
    """Another scanner: calibration, contrast, sharpness and noise. Blanked air stays blank."""
    tissue = (above_air_hu / 800).clamp(0, 1)
    image = above_air_hu + tissue * random.uniform(-25, 25)
    image += (image + AIR_HU).clamp(min=-150) * tissue * random.uniform(-0.12, 0.12)
    if random.random() < 0.4:
        blurred = avg_pool3d(pad(image[None], [1] * 6, mode="replicate"), 3, stride=1)[
            0
        ]
        image = torch.lerp(image, blurred, random.uniform(-0.6, 0.6))
    if random.random() < 0.3:
        noise = torch.from_numpy(random.standard_normal(image.shape, dtype=np.float32))
        image += noise * tissue * random.uniform(0, 15)
    return image
