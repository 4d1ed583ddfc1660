"""The U-Net that every model is an instance of. Features are kept channels-last."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from contour_node.models import winograd
from contour_node.models.manifest import Ints, Manifest

NO_STRIDE = (1, 1, 1)
_STATISTICS_VALUES = 2**19  # squared at a time, so that the squares stay in the cache


class InstanceNorm(nn.Module):
    """In place, for inference. torch's own is slow on channels-last tensors, and its group norm
    loses all precision where a channel's mean is large beside its spread, as in a tile of air.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.ones(width)),
            nn.Parameter(torch.zeros(width)),
        )

    def forward(self, features: Tensor) -> Tensor:
        batch, width, depth, rows, columns = features.shape
        lines = features.movedim(1, -1).view(batch, depth * rows, columns * width)

        def per_channel(totals: Tensor) -> Tensor:
            return totals.view(batch, columns, width).sum(1) / (depth * rows * columns)

        def along_line(values: Tensor) -> Tensor:
            return values.repeat(1, columns)[:, None].to(lines.dtype)

        mean = along_line(per_channel(lines.sum(1, dtype=torch.float32)))
        step = (
            lines.shape[1]
            if lines.is_cuda
            else max(1, _STATISTICS_VALUES // lines[:, 0].numel())
        )
        squares = [
            part.sub_(mean).float().square().sum(1)
            for part in torch.split(lines, step, dim=1)
        ]
        scale = self.weight * torch.rsqrt(
            per_channel(torch.stack(squares).sum(0)) + 1e-5
        )
        torch.addcmul(along_line(self.bias[None]), lines, along_line(scale), out=lines)
        return features


class Conv(nn.Module):
    """Convolution and normalisation, over one tensor or several side by side."""

    def __init__(
        self,
        manifest: Manifest,
        inputs: int,
        width: int,
        kernel: Ints,
        stride: Ints = NO_STRIDE,
    ) -> None:
        super().__init__()
        z, y, x = (size // 2 for size in kernel)
        # The normalisation would take a bias away again.
        self.conv = nn.Conv3d(inputs, width, kernel, stride, (z, y, x), bias=False)
        self.norm = (
            nn.BatchNorm3d(width) if manifest.norm == "batch" else InstanceNorm(width)
        )
        self._slope = manifest.negative_slope

    def forward(self, *parts: Tensor) -> Tensor:
        return leaky_relu_(self.linear(*parts), self._slope)

    def linear(self, *parts: Tensor) -> Tensor:
        if self.conv.stride == NO_STRIDE and winograd.pays_off(
            parts[0], self.conv.weight
        ):
            features = winograd.convolve(list(parts), self.conv.weight)
        else:
            features = self.conv(
                torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
            )
        normalised: Tensor = self.norm(
            features.contiguous(memory_format=torch.channels_last_3d)
        )
        return normalised


class Residual(nn.Module):
    def __init__(
        self,
        manifest: Manifest,
        inputs: int,
        width: int,
        kernel: Ints,
        stride: Ints = NO_STRIDE,
    ) -> None:
        super().__init__()
        self.first = Conv(manifest, inputs, width, kernel, stride)
        self.second = Conv(manifest, width, width, kernel)
        self.pool = nn.Identity() if stride == NO_STRIDE else nn.AvgPool3d(stride)
        self.project = (
            None if inputs == width else Conv(manifest, inputs, width, (1, 1, 1))
        )
        self._slope = manifest.negative_slope

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.pool(features)
        shortcut = self.project.linear(shortcut) if self.project else shortcut
        return leaky_relu_(
            self.second.linear(self.first(features)).add_(shortcut), self._slope
        )


class UNet(nn.Module):
    """(batch, channels, z, y, x) to one logit for each output and voxel."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        stages, inputs = manifest.stages, len(manifest.windows) or 1
        self.stem: nn.Module = nn.Identity()
        if manifest.is_residual:
            self.stem, inputs = (
                Conv(manifest, inputs, stages[0].width, stages[0].kernel),
                stages[0].width,
            )
        block = Residual if manifest.is_residual else Conv
        self.encoder = nn.ModuleList()
        for stage in stages:
            first = block(manifest, inputs, stage.width, stage.kernel, stage.stride)
            inputs, more = stage.width, range(stage.encoder_depth - 1)
            self.encoder.append(
                nn.Sequential(
                    first,
                    *(block(manifest, inputs, inputs, stage.kernel) for _ in more),
                )
            )
        upwards = list(pairwise(reversed(stages)))
        self.upsample = nn.ModuleList(
            nn.ConvTranspose3d(low.width, high.width, low.stride, low.stride)
            for low, high in upwards
        )
        self.decoder = nn.ModuleList(
            nn.ModuleList(
                Conv(
                    manifest, high.width * (1 if depth else 2), high.width, high.kernel
                )
                for depth in range(high.decoder_depth)
            )
            for _, high in upwards
        )
        self.head = nn.Conv3d(stages[0].width, manifest.outputs, 1)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def features(self, channels: Tensor) -> Tensor:
        """All but the head."""
        # With one channel both layouts fit the strides, and torch would take the slow one.
        skips = [self.stem(channels.clone(memory_format=torch.channels_last_3d))]
        for stage in self.encoder:
            skips.append(stage(skips[-1]))
        del skips[0]
        parts = [skips.pop()]
        for upsample, stage in zip(self.upsample, self.decoder, strict=True):
            parts = [upsample(parts.pop()), skips.pop()]
            for conv in stage.children():
                parts = [conv(*parts)]
        features: Tensor = parts[0]
        return features

    def forward(self, channels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(channels))
        return logits


def input_channels(values: Tensor, manifest: Manifest) -> Tensor:
    """(..., z, y, x) values to the network's (..., channels, z, y, x)."""
    channels = [
        (values.clamp(w.low, w.high) - w.mean) / w.std for w in manifest.windows
    ]
    return torch.stack(channels or [values], dim=-4)
