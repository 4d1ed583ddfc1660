"""From slabs of logits on a model's grid to masks on the image's own grid.

The logits are interpolated, not the labels, which keeps a coarse network's contours smooth.
Each output is interpolated only in the box where it can win.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contour_node.core.box import Box
from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask, union
from contour_node.inference.guard import Found
from contour_node.inference.resampling import resample
from contour_node.models.manifest import Label, Manifest, NnUNetRecipe

_LOSES = -1000.0
_MIN_PLANES = 8


def label_map(logits: Tensor, recipe: NnUNetRecipe) -> Tensor:
    """nnU-Net's classes at the model's own resolution."""
    if not recipe.region_classes:
        return logits.argmax(-1).short()
    classes = torch.zeros_like(logits[..., 0], dtype=torch.int16)
    for output, value in enumerate(recipe.region_classes):
        classes[logits[..., output] > 0] = value
    return classes


def decode(
    slabs: Iterable[Tensor],
    grid: Geometry,
    image: Geometry,
    manifest: Manifest,
    labels: list[Label],
) -> dict[str, Found]:
    overlaps, sizes = np.zeros((2, manifest.outputs))
    pieces: dict[str, list[Mask]] = {label.name: [] for label in labels}
    for start, logits in _overlapping(slabs):
        slab = _Slab(logits, grid, slice(start, start + len(logits)), image)
        found = (
            slab.exclusive(labels, manifest.nnunet)
            if manifest.nnunet
            else slab.independent(labels, manifest)
        )
        for label, mask in found:
            pieces[label.name].append(mask)
        if not manifest.nnunet:
            probabilities = logits[1 if start else 0 :].flatten(0, 2).float().sigmoid_()
            inside = probabilities > 0.5
            overlaps += (probabilities * inside).sum(0).cpu().numpy()
            sizes += probabilities.add_(inside).sum(0).cpu().numpy()
    confidence = dict(
        zip(
            manifest.label_names,
            (2 * overlaps / np.maximum(sizes, 1)).tolist(),
            strict=False,
        )
    )
    return {
        name: Found(
            union(pieces.pop(name), image),
            None if manifest.nnunet else confidence[name],
        )
        for name in list(pieces)
    }


def _overlapping(slabs: Iterable[Tensor]) -> Iterator[tuple[int, Tensor]]:
    """Thicker slabs that share a plane, so that every image voxel lies within one."""
    start, waiting, is_new = 0, list[Tensor](), False
    for slab in slabs:
        waiting, is_new = [*waiting, slab], True
        if sum(map(len, waiting)) >= _MIN_PLANES:
            logits = torch.cat(waiting)
            waiting, is_new = [logits[-1:].clone()], False
            yield start, logits
            start += len(logits) - 1
    if is_new:
        yield start, torch.cat(waiting)


@dataclass(frozen=True)
class _Slab:
    logits: Tensor  # (z, y, x, outputs)
    grid: Geometry  # the model's, whole
    planes: slice
    image: Geometry

    def independent(
        self, labels: list[Label], manifest: Manifest
    ) -> Iterator[tuple[Label, Mask]]:
        """Our own models: one output for each label, and labels may overlap."""
        boxes = self._boxes(self.logits.amax(0) > 0)
        for label in labels:
            if (output := manifest.labels.index(label)) in boxes:
                source, target = boxes[output]
                inside = (self._interpolated(output, source, target) > 0).cpu().numpy()
                yield label, Mask.of(self.image, inside & self._owned(target), target)

    def exclusive(
        self, labels: list[Label], recipe: NnUNetRecipe
    ) -> Iterator[tuple[Label, Mask]]:
        """nnU-Net's models: each voxel has one class."""
        if not recipe.region_classes:
            # Less the winner's, which leaves the order alone and makes 0 the mark of a win.
            for plane in self.logits:
                plane.sub_(plane.float().amax(-1, keepdim=True).half())
        boxes = self._boxes(self.logits.amax(0) >= 0)
        class_of = recipe.region_classes or range(recipe.outputs)
        wanted = {value for label in labels for value in label.classes}
        targets = [
            target
            for output, (_, target) in boxes.items()
            if class_of[output] in wanted
        ]
        if not targets:
            return
        whole = Box.around(targets)
        best = self.logits.new_full(whole.shape, _LOSES / 2, dtype=torch.float32)
        classes = torch.zeros_like(best, dtype=torch.int16)
        for output, (source, target) in boxes.items():
            if shared := target.overlap(whole):
                fine, here = (
                    self._interpolated(output, source, shared),
                    shared.relative_to(whole),
                )
                classes[here].masked_fill_(
                    fine > (0 if recipe.region_classes else best[here]),
                    class_of[output],
                )
                best[here].clamp_(min=fine)
        painted = classes.cpu().numpy() * self._owned(whole)
        for label in labels:
            if own := [
                t
                for output, (_, t) in boxes.items()
                if class_of[output] in label.classes
            ]:
                box = Box.around(own)
                here_classes = painted[box.relative_to(whole)]
                inside = np.logical_or.reduce(
                    [here_classes == value for value in label.classes]
                )
                yield label, Mask.of(self.image, inside, box)

    def _boxes(self, wins_yxc: Tensor) -> dict[int, tuple[Box, Box]]:
        """For each output that wins somewhere: its box in the slab, and in the image."""
        rows, columns = (wins_yxc.byte().amax(axis).cpu().numpy().T for axis in (1, 0))
        boxes = {}
        for output in np.flatnonzero(rows.any(axis=1)).tolist():
            ends = [
                np.flatnonzero(profile[output])[[0, -1]].tolist()
                for profile in (rows, columns)
            ]
            won = Box(self.planes, *(slice(a, b + 1) for a, b in ends))
            tight = self.grid.crop(won)
            target = self.image.box_around(tight.corners_lps((0.5, 1, 1)))
            source = won.grown((0, 2, 2)).clipped_to(self.grid.shape)
            if target.overlap(self.image.whole):
                boxes[output] = source, target
        return boxes

    def _interpolated(self, output: int, source: Box, target: Box) -> Tensor:
        values = self.logits[:, source.y, source.x, output].float()
        return resample(
            values,
            self.grid.crop(source),
            self.image.crop(target),
            _LOSES,
        )

    def _owned(self, target: Box) -> np.ndarray:
        """The image voxels between this slab's outer planes; the ends of the grid are open."""
        offsets = self.grid.offsets_mm
        low = offsets[self.planes.start] if self.planes.start else -np.inf
        high = (
            offsets[self.planes.stop - 1] if self.planes.stop < len(offsets) else np.inf
        )
        along_z, in_plane = self.image.crop(target).distances_along(self.grid.normal)
        if np.ptp(in_plane) < 1e-4:
            in_plane = in_plane[:1, :1]
        return np.asarray(
            (in_plane >= low - along_z - 1e-3) & (in_plane <= high - along_z + 1e-3)
        )
