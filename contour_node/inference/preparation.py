"""What our own networks are shown of a scan. Training and inference share this."""

from typing import assert_never

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask
from contour_node.core.modality import Modality
from contour_node.core.volume import AIR_HU, MAX_HU, Volume

MR_BRIGHT_PERCENTILE = 75  # of the values in the body
_SAMPLE_STEP = 7  # every seventh voxel is enough for a percentile
_MIN_BRIGHT_VALUE = 1e-6  # so that a black scan is not divided by zero


def body_only(volume: Volume, body: Mask) -> tuple[Tensor, Geometry]:
    """The values and the grid of the box around the body.

    The couch, an immobilisation mask and all else outside the body become air.
    """
    values_zyx = _on_ct_scale(volume, body)
    values_zyx = np.where(body.voxels_zyx, values_zyx, np.float32(AIR_HU))
    values_zyx.clip(AIR_HU, MAX_HU, out=values_zyx)
    grid = volume.geometry.crop(body.box)
    return torch.from_numpy(values_zyx), grid


def _on_ct_scale(volume: Volume, body: Mask) -> NDArray[np.float32]:
    """The values in the body's box. An MR's black becomes air, and bright tissue 0."""
    values_zyx = volume.values_zyx[body.box]
    match volume.modality:
        case Modality.CT:
            return values_zyx
        case Modality.MR:
            sample = values_zyx[body.voxels_zyx][::_SAMPLE_STEP]
            bright = float(np.percentile(sample, MR_BRIGHT_PERCENTILE))
            scale = -AIR_HU / max(bright, _MIN_BRIGHT_VALUE)
            return np.asarray(values_zyx * scale + AIR_HU)
        case _:
            assert_never(volume.modality)
