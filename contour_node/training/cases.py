"""Contoured scans on disk: a folder for each patient, with the image and a mask per structure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from contour_node.errors import ContourNodeError
from contour_node.imaging.nifti import read_nifti
from contour_node.imaging.volume import Volume
from contour_node.structures.mask import Mask

SUFFIX = ".nii.gz"
IMAGE_FILE = f"CT{SUFFIX}"


@dataclass(frozen=True)
class Case:
    name: str
    volume: Volume
    masks: dict[str, Mask]  # an empty mask means absent; no entry means not drawn


def case_folders(folder: Path) -> list[Path]:
    folders = sorted(image.parent for image in folder.glob(f"*/{IMAGE_FILE}"))
    if not folders:
        raise ContourNodeError(f"{folder} holds no patient folder with a {IMAGE_FILE} in it.")
    return folders


def read_case(folder: Path) -> Case:
    volume = read_nifti(folder / IMAGE_FILE, "CT")
    masks = {}
    for path in sorted(set(folder.glob(f"*{SUFFIX}")) - {folder / IMAGE_FILE}):
        drawn = read_nifti(path, "CT")
        if drawn.geometry.shape != volume.geometry.shape or not np.allclose(
            drawn.geometry.corners_lps(), volume.geometry.corners_lps(), atol=0.1
        ):
            raise ContourNodeError(f"{path} is not on the same grid as its {IMAGE_FILE}.")
        masks[path.name.removesuffix(SUFFIX)] = Mask.of(volume.geometry, drawn.values_zyx > 0)
    return Case(folder.name, volume, masks)
