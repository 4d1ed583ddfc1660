"""Running networks over a volume in tiles, and handing the logits on as planes are finished.

Only one patch's depth is ever held, so memory does not grow with the length of the scan. Tiles
are placed and blended as nnU-Net does it, in half precision, so that even near-ties fall alike.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from contour_node.core.box import Box
from contour_node.inference.device import reduced_precision
from contour_node.models.manifest import Ints, Manifest
from contour_node.models.network import UNet, input_channels

# Above this, folds share one buffer, and features are blended in place of more numerous logits.
MAX_BUFFER_BYTES = 2**30
_CHUNK_VALUES = 2**21  # worked on at a time, so that they stay in the cache
_SLAB_VALUES = 2**24

Tiles = list[tuple[Box, bool]]  # each with whether it is only air


@dataclass(frozen=True)
class Resources:
    network_device: torch.device
    buffer_device: torch.device
    batch_voxels: int


def tile_boxes(shape: Sequence[int], patch: Ints, step: float) -> list[Box]:
    """Spread evenly, no further apart than `step` patches."""
    sides = []
    for size, width in zip(shape, patch, strict=True):
        count = int(np.ceil((size - width) / (width * step if width > 1 else 1))) + 1
        starts = np.round(
            np.arange(count) * ((size - width) / max(count - 1, 1))
        ).astype(int)
        sides.append([slice(start, start + width) for start in starts.tolist()])
    return [Box(*three) for three in product(*sides)]


def centre_weights(patch: Ints) -> Tensor:
    z, y, x = (np.exp(-0.5 * ((np.arange(n) - n // 2) / (n / 8)) ** 2) for n in patch)
    weights = torch.from_numpy(10 * z[:, None, None] * y[:, None] * x).half()
    return weights.clamp(min=weights[weights > 0].min())


def predict(
    networks: Sequence[UNet],
    manifest: Manifest,
    values: Tensor,
    is_air: Callable[[Box], bool],
    resources: Resources,
) -> Iterator[Tensor]:
    """Logits (z, y, x, outputs) of successive slabs."""
    missing = np.maximum(np.subtract(manifest.patch, values.shape), 0).tolist()
    inside = Box.of_shape(values.shape).shifted(np.floor_divide(missing, 2))
    if any(missing):
        padding = [side for m in reversed(missing) for side in (m // 2, m - m // 2)]
        values = pad(values, padding)
    boxes = tile_boxes(values.shape, manifest.patch, manifest.tile_step)
    tiles = [
        (box, is_air((box.overlap(inside) or inside).relative_to(inside)))
        for box in boxes
    ]
    buffer_bytes = 2 * manifest.outputs * manifest.patch[0] * values[0].numel()
    is_small = buffer_bytes * len(networks) <= MAX_BUFFER_BYTES
    groups = [[network] for network in networks] if is_small else [list(networks)]
    head_last = (
        not is_small
        and len(networks) == 1
        and manifest.outputs > manifest.stages[0].width
    )
    blenders = [_Blender(group, manifest, resources, head_last) for group in groups]
    for first, *others in zip(
        *(b.slabs(values, tiles, inside) for b in blenders), strict=True
    ):
        yield sum(others, first) / len(groups) if others else first


class _Blender:
    def __init__(
        self,
        networks: list[UNet],
        manifest: Manifest,
        resources: Resources,
        head_last: bool,
    ) -> None:
        self._networks, self._manifest, self._resources = networks, manifest, resources
        self._head_last = head_last
        self._width = manifest.stages[0].width if head_last else manifest.outputs
        self._weights = centre_weights(manifest.patch).to(resources.buffer_device)[
            ..., None
        ]
        axes = [axis + 2 for axis in manifest.mirror_axes]
        self._mirrors = [
            c for count in range(len(axes)) for c in combinations(axes, count + 1)
        ]

    def slabs(self, values: Tensor, tiles: Tiles, inside: Box) -> Iterator[Tensor]:
        shape = self._manifest.patch[0], *values.shape[1:]
        totals = self._weights.new_zeros(*shape, self._width)
        weights = self._weights.new_zeros(*shape, 1)
        start = 0
        for (z, y, x), features in self._tile_features(values, tiles):
            if done := z.start - start:
                yield from self._finish(totals, weights, range(start, z.start), inside)
                for buffer in (totals, weights):
                    for plane in range(done, len(buffer)):
                        buffer[plane - done] = buffer[plane]
                    buffer[-done:] = 0
                start = z.start
            self._add(totals[:, y, x], features)
            weights[:, y, x] += self._weights
            del features  # before the next tile's are made
        yield from self._finish(totals, weights, range(start, len(values)), inside)

    def _tile_features(
        self, values: Tensor, tiles: Tiles
    ) -> Iterator[tuple[Box, list[Tensor]]]:
        """(1, width, z, y, x) from each network."""
        air = [box for box, is_air in tiles if is_air]
        for_air = self._features_of_air(values, air[0]) if len(air) > 2 else None
        waiting = [box for box, is_air in tiles if not (is_air and for_air)]
        size = max(
            1, self._resources.batch_voxels // int(np.prod(self._manifest.patch))
        )
        ready: list[list[Tensor]] = []
        for box, is_air in tiles:
            if is_air and for_air:
                yield box, for_air
                continue
            if not ready:
                ready, waiting = self._features(values, waiting[:size]), waiting[size:]
            yield box, ready.pop(0)

    def _features_of_air(self, values: Tensor, box: Box) -> list[Tensor] | None:
        """If the network sees nothing in one tile of air, that stands for the others."""
        (features,) = self._features(values, [box])
        is_argmax = self._manifest.nnunet and not self._manifest.nnunet.region_classes
        for plane in range(self._manifest.patch[0]):
            logits = self._logits([each[:, :, plane : plane + 1] for each in features])
            if (logits > (logits[..., :1] if is_argmax else 0)).any():
                return None
        return [each.mean((2, 3, 4), keepdim=True).expand_as(each) for each in features]

    def _features(self, values: Tensor, boxes: list[Box]) -> list[list[Tensor]]:
        tiles = torch.stack([values[box] for box in boxes]).to(
            self._resources.network_device
        )
        channels, by_network = input_channels(tiles, self._manifest), []
        for network in self._networks:
            with reduced_precision(tiles.device, self._manifest):
                features = network.features(channels)
                for axes in self._mirrors:
                    features += network.features(channels.flip(axes)).flip(axes)
            by_network.append(
                features.div_(len(self._mirrors) + 1) if self._mirrors else features
            )
        return [
            list(own)
            for own in zip(*(torch.split(each, 1) for each in by_network), strict=True)
        ]

    def _logits(self, features: list[Tensor]) -> Tensor:
        """As a batch of planes: given a single plane, a 3D convolution leaves channels-last."""
        first, *others = (
            conv2d(
                own[0].movedim(0, 1).float(),
                network.head.weight[:, :, 0],
                network.head.bias,
            )
            for network, own in zip(self._networks, features, strict=True)
        )
        return (sum(others, first) / len(features) if others else first).movedim(1, -1)

    def _add(self, totals: Tensor, features: list[Tensor]) -> None:
        step = max(
            1, _CHUNK_VALUES * (64 if totals.is_cuda else 1) // totals[0].numel()
        )
        for start in range(0, len(totals), step):
            planes = slice(start, start + step)
            chunk = [each[:, :, planes] for each in features]
            output = (
                chunk[0][0].movedim(0, -1).to(torch.float32, copy=True)
                if self._head_last
                else self._logits(chunk)
            )
            # Mixing the two precisions in one operation is several times slower.
            output = output.to(totals.device).mul_(self._weights[planes].float())
            totals[planes] = output.add_(totals[planes].float())

    def _finish(
        self, totals: Tensor, weights: Tensor, planes: range, inside: Box
    ) -> Iterator[Tensor]:
        z, y, x = inside
        step = max(1, _SLAB_VALUES // (weights[0].numel() * self._manifest.outputs))
        stop = min(planes.stop, z.stop) - planes.start
        for start in range(max(z.start - planes.start, 0), stop, step):
            slab = slice(start, min(start + step, stop)), y, x
            blended = totals[slab] / weights[slab]
            if self._head_last:
                features = blended.movedim(-1, 0)[None].to(
                    self._resources.network_device
                )
                blended = self._logits([features]).to(blended)
            yield blended
