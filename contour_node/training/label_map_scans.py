"""Training scans that have no image: NIfTI label maps, with a `tissues.ini` to paint them by."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from contour_node.core.mask import Mask
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume
from contour_node.errors import ContourNodeError
from contour_node.inference.resampling import resample
from contour_node.nifti.reader import read_nifti
from contour_node.training.cases import Scan, TrainingCase
from contour_node.training.nifti_scans import nifti_files, stem_of
from contour_node.training.synthesis import LabelMap
from contour_node.training.tissues import TISSUES_FILE, Tissues

PICTURES_PER_CONTRAST = 2
_AIR_VOXELS = 6  # kept around the body, whose outline is found against them


def label_map_scans(folder: Path, tissues: Tissues) -> list[Scan]:
    return [
        Scan(stem_of(p), partial(_read, p, tissues)) for p in nifti_files(folder, "*")
    ]


def pictured(case: TrainingCase, seed: int) -> Iterator[TrainingCase]:
    """The case itself or, for a label map, scans of it in each contrast."""
    if not case.label_map:
        yield case
        return
    source, random = case.volume.geometry, np.random.default_rng(seed)
    for contrast in case.label_map.contrasts * PICTURES_PER_CONTRAST:
        volume = case.label_map.picture(source, random, contrast)
        covers = {
            name: resample(
                torch.from_numpy(mask.to_array()).float(), source, volume.geometry, 0
            )
            for name, mask in case.masks.items()
        }
        yield TrainingCase(
            volume,
            {n: Mask.of(volume.geometry, c.numpy() > 0.5) for n, c in covers.items()},
        )


def _read(path: Path, tissues: Tissues) -> TrainingCase:
    """A label map is complete, so a structure that it lacks is absent. The volume is only its
    silhouette.
    """
    labels = read_nifti(path, Modality.MR)
    if not (body := Mask.of(labels.geometry, labels.values_zyx != 0)):
        raise ContourNodeError(f"{path} is empty.")
    box = labels.geometry.box_around(
        labels.geometry.crop(body.box).corners_lps(_AIR_VOXELS)
    )
    values, grid = labels.values_zyx[box], labels.geometry.crop(box)
    present = np.unique(values)
    if unknown := [
        value for value in present.tolist() if value not in tissues.row_of_label
    ]:
        raise ContourNodeError(
            f"{path} has the value {unknown[0]:g}, which {TISSUES_FILE} lacks."
        )
    places = np.searchsorted(present, values)
    rows = np.array(
        [tissues.row_of_label[value] for value in present.tolist()], np.uint16
    )
    masks = {
        n: Mask.of(grid, np.isin(present, own)[places])
        for n, own in tissues.structures.items()
    }
    silhouette = Volume((values != 0).astype(np.float32), grid, Modality.MR)
    return TrainingCase(silhouette, masks, LabelMap.of(rows[places], grid, tissues))
