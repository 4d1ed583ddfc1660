"""Training scans as NIfTI: a folder for each patient, or nnU-Net's pairs of image and label map."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from contour_node.core.mask import Mask
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume
from contour_node.errors import ContourNodeError
from contour_node.models.nnunet.plans import classes_by_name, modality_of
from contour_node.nifti.reader import read_nifti
from contour_node.training.cases import Scan, TrainingCase


def nifti_scans(folder: Path) -> list[Scan]:
    if (folder / "imagesTr").is_dir():
        return _pairs(folder)
    images = [
        path
        for path in nifti_files(folder, "*/*")
        if stem_of(path).upper() in ("CT", "MR")
    ]
    return [
        Scan(image.parent.name, partial(read_patient_folder, image)) for image in images
    ]


def read_patient_folder(image: Path) -> TrainingCase:
    """The image is CT.nii.gz or MR.nii.gz, and every other file beside it is a structure's mask."""
    volume = read_nifti(image, Modality(stem_of(image).upper()))
    others = [path for path in nifti_files(image.parent, "*") if path != image]
    return TrainingCase(
        volume,
        {stem_of(p): Mask.of(volume.geometry, _labels(p, volume) > 0) for p in others},
    )


def _pairs(folder: Path) -> list[Scan]:
    try:
        dataset = json.loads((folder / "dataset.json").read_bytes())
        classes, modality = classes_by_name(dataset), modality_of(dataset)
    except (KeyError, ValueError, TypeError) as error:
        raise ContourNodeError(
            f"{folder / 'dataset.json'} is not as nnU-Net's: {error!r}"
        ) from error

    def read(labels: Path) -> TrainingCase:
        image = labels.name.replace(".nii", "_0000.nii")
        volume = read_nifti(folder / "imagesTr" / image, modality)
        values = _labels(labels, volume)
        masks = {
            name: Mask.of(volume.geometry, np.isin(values, own))
            for name, own in classes.items()
        }
        return TrainingCase(
            volume, {name: mask for name, mask in masks.items() if mask}
        )

    return [
        Scan(stem_of(path), partial(read, path))
        for path in nifti_files(folder, "labelsTr/*")
    ]


def _labels(path: Path, image: Volume) -> np.ndarray:
    drawn = read_nifti(path, image.modality)
    if drawn.geometry.shape != image.geometry.shape or not np.allclose(
        drawn.geometry.corners_lps(), image.geometry.corners_lps(), atol=0.1
    ):
        raise ContourNodeError(f"{path} is not on the same grid as its image.")
    return drawn.values_zyx


def nifti_files(folder: Path, pattern: str) -> list[Path]:
    found = [*folder.glob(f"{pattern}.nii"), *folder.glob(f"{pattern}.nii.gz")]
    return sorted(path for path in found if not path.name.startswith("."))


def stem_of(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".nii")
