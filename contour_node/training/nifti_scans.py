"""Training scans as NIfTI files.

There is either a folder for each patient, or nnU-Net's pairs of image and label map.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from contour_node.core.geometry import Geometry
from contour_node.core.mask import Mask
from contour_node.core.modality import Modality
from contour_node.errors import ContourNodeError
from contour_node.models.nnunet.plans import classes_by_name, modality_of
from contour_node.nifti.reader import NiftiFile, read_nifti
from contour_node.training.scans import ContouredScan, StoredScan

_SAME_GRID_MM = 0.1


def nifti_scans(folder: Path) -> list[StoredScan]:
    """List the scans in a folder that has either layout."""
    if (folder / "imagesTr").is_dir():
        return _NnUNetDataset.read(folder).scans()

    scans = []
    for path in nifti_files(folder, "*/*"):
        is_image = stem_of(path).upper() in list(Modality)
        if is_image:
            read = partial(read_patient_folder, path)
            scans.append(StoredScan(patient=path.parent.name, read=read))
    return scans


def read_patient_folder(image_path: Path) -> ContouredScan:
    """Read CT.nii.gz or MR.nii.gz, and every file beside it as a structure's mask."""
    modality = Modality(stem_of(image_path).upper())
    volume = read_nifti(image_path, modality)
    grid = volume.geometry

    masks = {}
    for path in nifti_files(image_path.parent, "*"):
        if path != image_path:
            name = stem_of(path)
            masks[name] = Mask.of(grid, _read_labels(path, grid) > 0)
    return ContouredScan(volume, masks)


def nifti_files(folder: Path, pattern: str) -> list[Path]:
    """List the NIfTI files whose stems match a glob pattern, without hidden ones."""
    plain = folder.glob(f"{pattern}.nii")
    compressed = folder.glob(f"{pattern}.nii.gz")
    paths = sorted([*plain, *compressed])
    return [path for path in paths if not path.name.startswith(".")]


def stem_of(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".nii")


@dataclass(frozen=True)
class _NnUNetDataset:
    """A folder with `imagesTr`, `labelsTr` and a `dataset.json` that describes them."""

    folder: Path
    classes: dict[str, tuple[int, ...]]  # each structure's values in the label maps
    modality: Modality

    @classmethod
    def read(cls, folder: Path) -> "_NnUNetDataset":
        path = folder / "dataset.json"
        try:
            description = json.loads(path.read_bytes())
            classes = classes_by_name(description)
            modality = modality_of(description)
        except (KeyError, ValueError, TypeError) as error:
            raise ContourNodeError(f"{path} is not as nnU-Net's: {error!r}") from error
        return cls(folder, classes, modality)

    def scans(self) -> list[StoredScan]:
        scans = []
        for path in nifti_files(self.folder, "labelsTr/*"):
            read = partial(self._read_pair, path)
            scans.append(StoredScan(patient=stem_of(path), read=read))
        return scans

    def _read_pair(self, labels_path: Path) -> ContouredScan:
        # nnU-Net adds the number of the channel to an image's name.
        image_name = labels_path.name.replace(".nii", "_0000.nii")
        image_path = self.folder / "imagesTr" / image_name
        volume = read_nifti(image_path, self.modality)
        grid = volume.geometry
        labels_zyx = _read_labels(labels_path, grid)

        masks = {}
        for name, values in self.classes.items():
            mask = Mask.of(grid, np.isin(labels_zyx, values))
            if mask:
                masks[name] = mask
        return ContouredScan(volume, masks)


def _read_labels(path: Path, image_grid: Geometry) -> np.ndarray:
    labels = NiftiFile.read(path)
    if not _is_same_grid(labels.geometry, image_grid):
        raise ContourNodeError(f"{path} is not on the same grid as its image.")
    return labels.values_zyx


def _is_same_grid(grid: Geometry, other: Geometry) -> bool:
    if grid.shape != other.shape:
        return False
    return np.allclose(grid.corners_lps(), other.corners_lps(), atol=_SAME_GRID_MM)
