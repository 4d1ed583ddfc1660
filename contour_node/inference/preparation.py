"""What one of our own networks is shown of a scan. Training and inference share this."""

import numpy as np
import torch
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask
from contour_node.core.volume import AIR_HU, MAX_HU, Volume
from contour_node.inference.resampling import resample
from contour_node.models.manifest import Manifest

MR_BRIGHT_PERCENTILE = 75  # of the values in the body


def body_only(volume: Volume, body: Mask) -> tuple[Tensor, Geometry]:
    """The box around the body, with the couch, the mask and all else outside it blanked."""
    values = volume.values_zyx[body.box]
    if volume.modality == "MR":  # to a scale like CT's, on which bright tissue is 0
        sample = values[body.voxels_zyx][::7]
        values = np.asarray(
            values
            * (-AIR_HU / max(float(np.percentile(sample, MR_BRIGHT_PERCENTILE)), 1e-6))
            + AIR_HU
        )
    values = np.where(body.voxels_zyx, values, np.float32(AIR_HU))
    values.clip(AIR_HU, MAX_HU, out=values)
    return torch.from_numpy(values), volume.geometry.crop(body.box)


def prepare_own(
    volume: Volume,
    body: Mask,
    manifest: Manifest,
    device: torch.device,
    region: Box | None,
) -> tuple[Tensor, Geometry]:
    """On the patient's axes and centred on the region or body, so each position gives one grid."""
    values, cropped = body_only(volume, body)
    upright = (volume.geometry.crop(region) if region else cropped).upright(
        manifest.spacing_mm
    )
    padding = np.maximum(np.subtract(manifest.patch, upright.shape), 0)
    grid = Geometry.regular(
        upright.shape + padding, manifest.spacing_mm, upright.to_patient(-padding / 2)
    )
    return resample(
        values.to(device), cropped, grid, AIR_HU, manifest.resolution_mm
    ), grid
