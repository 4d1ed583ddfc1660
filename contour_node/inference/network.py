"""The U-Net that every model is an instance of."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from contour_node.catalogue.manifest import Ints, Manifest, Stage


class ConvBlock(nn.Sequential):
    def __init__(self, inputs: int, stage: Stage, stride: Ints = (1, 1, 1)) -> None:
        z, y, x = (size // 2 for size in stage.kernel)
        super().__init__(
            nn.Conv3d(inputs, stage.width, stage.kernel, stride, (z, y, x), bias=False),
            nn.BatchNorm3d(stage.width),
            nn.LeakyReLU(inplace=True),
        )


def _blocks(inputs: int, stage: Stage, depth: int, stride: Ints = (1, 1, 1)) -> nn.Sequential:
    rest = (ConvBlock(stage.width, stage) for _ in range(depth - 1))
    return nn.Sequential(ConvBlock(inputs, stage, stride), *rest)


class UNet(nn.Module):
    """(batch, windows, z, y, x) to one logit for each label and voxel."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        stages = manifest.stages
        widths = [len(manifest.windows), *(stage.width for stage in stages)]
        self.encoder = nn.ModuleList(
            _blocks(inputs, stage, stage.encoder_depth, stage.stride)
            for inputs, stage in zip(widths, stages, strict=False)
        )
        upwards = list(pairwise(reversed(stages)))
        self.upsample = nn.ModuleList(
            nn.ConvTranspose3d(low.width, high.width, low.stride, low.stride)
            for low, high in upwards
        )
        self.decoder = nn.ModuleList(
            _blocks(2 * high.width, high, high.decoder_depth) for _, high in upwards
        )
        self.head = nn.Conv3d(stages[0].width, len(manifest.labels), 1)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        features = features.contiguous(memory_format=torch.channels_last_3d)
        skips = []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        skips.pop()
        for upsample, stage in zip(self.upsample, self.decoder, strict=True):
            features = stage(torch.cat([upsample(features), skips.pop()], dim=1))
        logits: Tensor = self.head(features)
        return logits


def input_channels(values: Tensor, manifest: Manifest) -> Tensor:
    """(..., z, y, x) image values to the network's (..., windows, z, y, x)."""
    channels = [(values.clamp(w.low, w.high) - w.mean) / w.std for w in manifest.windows]
    return torch.stack(channels, dim=-4)
