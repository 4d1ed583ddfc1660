"""Drawing augmented training patches."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate, pad

from contour_node.catalogue.manifest import Manifest
from contour_node.imaging.geometry import Floats
from contour_node.imaging.volume import AIR_HU
from contour_node.inference.preparation import body_only
from contour_node.inference.resampling import resample, sample_at
from contour_node.structures.body import find_body
from contour_node.structures.mask import Mask
from contour_node.structures.names import partner_of
from contour_node.training.cases import Case

STRUCTURE_SHARE = 0.72  # of patches are drawn around a structure, the rest anywhere in a body
MAX_ROTATION_DEGREES_ZYX = (12, 8, 15)
SCAN_END_SHARE = 0.15  # of patches are cut as if the scan ended there
_BODY = -1


@dataclass(frozen=True)
class Source:
    """A case on the patient's axes, ready to cut patches from."""

    above_air_hu: Tensor  # (z, y, x)
    covers: dict[int, tuple[Tensor, Tensor]]  # by label: partial volumes in a box, and its corner
    drawn: Tensor  # (labels,)
    spacing_mm: Floats
    centres: dict[int, Tensor]  # voxel indices inside each label, and inside the body


def prepare_source(case: Case, manifest: Manifest) -> Source:
    body = find_body(case.volume)
    values, cropped = body_only(case.volume, body)
    # A grid near the model's is kept, so that a patch is interpolated once, as in inference.
    own_mm = cropped.upright_spacing_mm
    spacing_mm = np.where(1.5 * own_mm > manifest.spacing_mm, own_mm, manifest.spacing_mm)
    grid = cropped.upright(spacing_mm)
    image = resample(values, cropped, grid, AIR_HU, manifest.resolution_mm) - AIR_HU
    covers, centres = {}, {_BODY: (image > 0.3 * image.max().clamp(max=1667)).nonzero().short()}
    for label, name in enumerate(manifest.label_names):
        if mask := case.masks.get(name):
            cover = resample(
                torch.from_numpy(mask.within(body.box)).float(), cropped, grid, 0, spacing_mm
            )
            if len(inside := (cover > 0.5).nonzero()):
                box = Mask.of(grid, (cover > 0.002).numpy()).box
                covers[label] = cover[box].half(), torch.tensor([side.start for side in box])
                centres[label] = inside.short()
    drawn = torch.tensor([name in case.masks for name in manifest.label_names])
    return Source(image.contiguous(), covers, drawn, spacing_mm, centres)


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
        partners = [partner_of(name) for name in names]
        self._mirrored = [names.index(p) for p in partners] if set(partners) == set(names) else None
        # A network that does not pool across thick slices is shown them unturned.
        is_thick = np.array(manifest.stages[-1].stride) == 1
        self._max_degrees = np.array(MAX_ROTATION_DEGREES_ZYX) * (is_thick | ~is_thick.any())
        self._is_mr = manifest.modality == "MR"
        axes = [
            (torch.arange(size) - (size - 1) / 2) * step
            for size, step in zip(manifest.patch, manifest.spacing_mm, strict=True)
        ]
        self._offsets_mm = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        self._reach_mm = self._offsets_mm[-1, -1, -1].numpy()

    def batch(self, size: int, random: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Images (batch, z, y, x) in HU, targets (batch, labels, z, y, x), and which are drawn."""
        images, targets, drawn = zip(*(self._patch(random) for _ in range(size)), strict=True)
        return torch.stack(images), torch.stack(targets), torch.stack(drawn)

    def _patch(self, random: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        label, sources = _BODY, self._sources
        if random.random() < STRUCTURE_SHARE:
            label, sources = self._holders[random.integers(len(self._holders))]
        source = sources[random.integers(len(sources))]
        centre = source.centres[label][random.integers(len(source.centres[label]))].numpy()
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
            return image.flip(-1), target[self._mirrored].flip(-1), drawn[self._mirrored]
        return image, target, drawn

    def _cut(
        self, source: Source, centre: Floats, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        degrees = random.triangular(-1, 0, 1, 3) * self._max_degrees
        turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        scale = random.uniform(0.9, 1.1) * random.uniform(0.94, 1.06, 3)
        to_index = torch.from_numpy(turn * scale / source.spacing_mm).float()
        index = self._offsets_mm @ to_index + torch.from_numpy(centre).float()
        image = sample_at(source.above_air_hu[None], index, "zeros")[0]
        target = torch.zeros(len(source.drawn), *image.shape)
        low, high = index.flatten(0, 2).aminmax(dim=0)
        for label, (cover, corner) in source.covers.items():
            if (high > corner - 1).all() and (low < corner + torch.tensor(cover.shape)).all():
                target[label] = sample_at(cover[None].float(), index - corner, "zeros")[0]
        return image, target


def _vary_mr_contrast(above_air: Tensor, random: np.random.Generator) -> Tensor:
    """Another sequence and another coil."""
    field = torch.from_numpy(random.normal(0, 0.15, (1, 1, 3, 3, 3))).float()
    shading = interpolate(field, above_air.shape, mode="trilinear", align_corners=True)[0, 0].exp()
    gamma = float(np.exp(random.normal(0, 0.2)))
    return 1000 * (above_air.clamp(min=0) / 1000) ** gamma * shading


def _vary_intensity(above_air_hu: Tensor, random: np.random.Generator) -> Tensor:
    """Another scanner: calibration, contrast, sharpness and noise. Blanked air stays blank."""
    tissue = (above_air_hu / 800).clamp(0, 1)
    image = above_air_hu + tissue * random.uniform(-25, 25)
    image += (image + AIR_HU).clamp(min=-150) * tissue * random.uniform(-0.12, 0.12)
    if random.random() < 0.4:
        blurred = avg_pool3d(pad(image[None], [1] * 6, mode="replicate"), 3, stride=1)[0]
        image = torch.lerp(image, blurred, random.uniform(-0.6, 0.6))
    if random.random() < 0.3:
        noise = torch.from_numpy(random.standard_normal(image.shape, dtype=np.float32))
        image += noise * tissue * random.uniform(0, 15)
    return image
