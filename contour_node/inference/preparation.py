"""What a network is shown of a scan. Training and inference share this."""

import numpy as np
import torch
from torch import Tensor

from contour_node.imaging.geometry import Geometry
from contour_node.imaging.volume import AIR_HU, MAX_HU, Volume
from contour_node.structures.mask import Mask


def body_only(volume: Volume, body: Mask) -> tuple[Tensor, Geometry]:
    """The box around the body, with the couch, the mask and all else outside it blanked."""
    values = np.where(body.voxels_zyx, volume.values_zyx[body.box], np.float32(volume.background))
    if volume.modality == "CT":
        values.clip(AIR_HU, MAX_HU, out=values)
    return torch.from_numpy(values), volume.geometry.crop(body.box)
