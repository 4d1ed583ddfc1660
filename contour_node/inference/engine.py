"""From a volume and a model to masks on the volume's own grid."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask
from contour_node.core.progress import Progress, ignore_progress
from contour_node.core.volume import Volume
from contour_node.inference.decoding import decode, label_map
from contour_node.inference.device import choose_device
from contour_node.inference.guard import Found
from contour_node.inference.nnunet_preparation import prepare_nnunet
from contour_node.inference.preparation import prepare_own
from contour_node.inference.tiling import Resources, predict
from contour_node.memory import return_freed_memory
from contour_node.models.installed import Model
from contour_node.models.manifest import Manifest, Region
from contour_node.models.network import UNet
from contour_node.models.weights import load_networks

_BATCH_VOXELS = {"cpu": 2**18, "cuda": 2**23}
_CPU = torch.device("cpu")
_log = logging.getLogger(__name__)

Result = TypeVar("Result")


class Engine:
    """Keeps networks loaded, and runs one at a time."""

    def __init__(self, device: str, report: Progress = ignore_progress) -> None:
        """`report` is told each model's name, and the share of the scan that it has done."""
        self.device, self._report = choose_device(device), report
        self._networks: dict[Manifest, list[UNet]] = {}
        self._lock = threading.RLock()

    def load(self, model: Model) -> list[UNet]:
        """They wait in main memory, so that one model at a time has the GPU's."""
        with self._lock:
            if model.manifest not in self._networks:
                self._networks[model.manifest] = load_networks(model)
            return self._networks[model.manifest]

    def segment(
        self,
        model: Model,
        volume: Volume,
        body: Mask,
        wanted: set[str],
        region: Box | None = None,
    ) -> dict[str, Found]:
        """The labels whose names, in lower case, are wanted, and the model's landmarks."""
        manifest = model.manifest
        labels = [
            label
            for label in manifest.labels
            if label.name.lower() in wanted or label in manifest.landmarks
        ]
        return self._run(
            model,
            volume,
            body,
            region,
            lambda slabs, grid: decode(slabs, grid, volume.geometry, manifest, labels),
        )

    def classes(
        self, model: Model, volume: Volume, body: Mask, region: Box | None = None
    ) -> tuple[np.ndarray, Geometry]:
        """An nnU-Net model's label map at its own resolution."""
        recipe = model.manifest.nnunet
        assert recipe is not None

        def gather(
            slabs: Iterator[Tensor], grid: Geometry
        ) -> tuple[np.ndarray, Geometry]:
            return torch.cat(
                [label_map(slab, recipe).cpu() for slab in slabs]
            ).numpy(), grid

        return self._run(model, volume, body, region, gather)

    def find_region(
        self, region: Region, finder: Model, volume: Volume, body: Mask
    ) -> Box | None:
        """As TotalSegmentator crops: the voxels nearest to the finder's labels, and a margin."""
        classes, grid = self.classes(finder, volume, body)
        values = [
            value
            for name in region.labels
            for value in finder.manifest.label(name).classes
        ]
        if not (found := Mask.of(grid, np.isin(classes, values))):
            return None
        image = volume.geometry
        # A voxel half-way between two of the finder's goes to the later one.
        corners = grid.crop(found.box).corners_lps(
            0.5
        ) - 1e-4 * grid.directions_zyx.sum(axis=0)
        index = image.to_index(corners)
        margin = (
            np.array(region.margin_mm) / image.spacing_mm.astype(np.float32)
        ).astype(int)
        starts = np.maximum(np.ceil(index.min(axis=0)) - margin, 0)
        stops = np.minimum(np.floor(index.max(axis=0)) + 1 + margin, image.shape)
        return Box.between(starts, stops)

    def _run(
        self,
        model: Model,
        volume: Volume,
        body: Mask,
        region: Box | None,
        read: Callable[[Iterator[Tensor], Geometry], Result],
    ) -> Result:
        """Where the GPU's memory runs out, each further try asks for less of it."""
        if region and model.manifest.nnunet:
            cropped = np.trunc(volume.values_zyx[region])
            volume = replace(
                volume, values_zyx=cropped, geometry=volume.geometry.crop(region)
            )
        device = self.device
        *hopeful, last = (
            Resources(device, device, _BATCH_VOXELS[device.type]),
            Resources(device, device, 0),
            Resources(device, _CPU, 0),
            Resources(_CPU, _CPU, 0),
        )
        with self._lock:
            for resources in hopeful:
                try:
                    return self._try(model, volume, body, region, resources, read)
                except torch.OutOfMemoryError:
                    _log.warning("Out of memory with %s; trying with less", resources)
                torch.cuda.empty_cache()
            return self._try(model, volume, body, region, last, read)

    def _try(
        self,
        model: Model,
        volume: Volume,
        body: Mask,
        region: Box | None,
        resources: Resources,
        read: Callable[[Iterator[Tensor], Geometry], Result],
    ) -> Result:
        manifest, networks, device = (
            model.manifest,
            self.load(model),
            resources.buffer_device,
        )
        try:
            for network in networks:
                network.to(resources.network_device)
            with torch.inference_mode():
                if manifest.nnunet:
                    values, grid = prepare_nnunet(
                        volume, manifest, manifest.nnunet, device
                    )
                else:
                    values, grid = prepare_own(volume, body, manifest, device, region)
                slabs = predict(
                    networks,
                    manifest,
                    values,
                    lambda box: _is_air(body, grid.crop(box)),
                    resources,
                )
                return read(self._reporting(slabs, manifest.name, len(values)), grid)
        finally:
            for network in networks:
                network.to(_CPU)
            return_freed_memory()

    def _reporting(
        self, slabs: Iterator[Tensor], name: str, planes: int
    ) -> Iterator[Tensor]:
        self._report(name, done := 0)
        for slab in slabs:
            self._report(name, (done := done + len(slab)) / planes)
            yield slab


def _is_air(body: Mask, tile: Geometry) -> bool:
    shared = body.box.overlap(body.geometry.box_around(tile.corners_lps(1)))
    return not (shared and body.voxels_zyx[shared.relative_to(body.box)].any())
