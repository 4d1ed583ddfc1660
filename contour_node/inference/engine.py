"""From a volume and a model to masks on the volume's own grid."""

import numpy as np
import torch
from torch import Tensor

from contour_node.catalogue.installed import Model
from contour_node.catalogue.manifest import Manifest
from contour_node.imaging.geometry import Geometry
from contour_node.imaging.volume import Volume
from contour_node.inference.device import choose_device, keep_freed_memory
from contour_node.inference.network import UNet, input_channels
from contour_node.inference.preparation import body_only
from contour_node.inference.resampling import resample
from contour_node.inference.tiling import blend, tile_boxes
from contour_node.inference.weights import load_weights
from contour_node.structures.mask import Mask

_SURELY_NOT_LOGIT = -10.0


class Engine:
    def __init__(self, device: str) -> None:
        self.device = choose_device(device)
        self._networks: dict[str, UNet] = {}
        keep_freed_memory()

    def load(self, model: Model) -> UNet:
        key = model.manifest.weights_sha256
        if key not in self._networks:
            network = UNet(model.manifest)
            network.load_state_dict(load_weights(model))
            self._networks[key] = network.to(self.device).eval()
        return self._networks[key]

    @torch.inference_mode()
    def segment(
        self, model: Model, volume: Volume, body: Mask, wanted: set[str]
    ) -> dict[str, Mask]:
        """Masks for the labels whose names, in lower case, are wanted."""
        manifest = model.manifest
        values, cropped = body_only(volume, body)
        grid = _model_grid(cropped, manifest)
        image = resample(
            values.to(self.device), cropped, grid, volume.background, manifest.resolution_mm
        )
        boxes = tile_boxes(grid.shape, manifest.patch, manifest.tile_step)
        inside = image > volume.background + 100
        boxes = [box for box in boxes if inside[box].any()]
        logits = blend(
            self.load(model), input_channels(image, manifest), boxes, len(manifest.labels)
        )
        return {
            name: _to_image_grid(own, grid, volume.geometry)
            for name, own in zip(manifest.label_names, logits, strict=True)
            if name.lower() in wanted
        }


def _model_grid(body: Geometry, manifest: Manifest) -> Geometry:
    grid = body.upright(manifest.spacing_mm)
    padding = np.maximum(np.subtract(manifest.patch, grid.shape), 0)
    return Geometry.regular(
        grid.shape + padding, manifest.spacing_mm, grid.to_patient(-padding / 2)
    )


def _to_image_grid(logits: Tensor, grid: Geometry, image: Geometry) -> Mask:
    """Interpolating the log-odds, not the labels, keeps a coarse network's contours smooth."""
    coarse = Mask.of(grid, (logits > 0).cpu().numpy())
    if not coarse:
        return Mask.empty(image)
    box = image.box_around(grid.crop(coarse.box).corners_lps(margin_voxels=1))
    if any(side.start == side.stop for side in box):
        return Mask.empty(image)
    fine = resample(logits, grid, image.crop(box), _SURELY_NOT_LOGIT)
    return Mask.of(image, (fine > 0).cpu().numpy(), box)
