"""Turn the public data into the label maps that `contour-node train` reads.

README.md in this folder says where the data come from.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scipy import ndimage

from contour_node.anatomy.body import find_body
from contour_node.core.mask import Mask
from contour_node.core.modality import Modality
from contour_node.nifti.reader import NiftiFile, read_nifti
from contour_node.nifti.writer import write_nifti
from contour_node.structures.margins import Margin, expand, shrink
from contour_node.training.nifti_scans import nifti_files, stem_of
from contour_node.training.tissues import TISSUES_FILE, read_tissues

TISSUES = Path(__file__).with_name(TISSUES_FILE)
VALIDATION = ("training_seg_06", "training_seg_13", "training_seg_19")
# Most of this head's left hippocampus is labelled as something else.
MISLABELLED = "training_seg_07"

FLUID_LABEL = 24
FLUID_IN_SULCI_LABEL = 600
SULCUS_RADIUS_MM = 8
DLMUSE_LABELS = {"Brainstem": 35, "Hippocampus_L": 48, "Hippocampus_R": 47}

CT_SMOOTHING_VOXELS = 0.5
# Each tissue's lowest HU, with its label.
LABEL_FROM_HU = {
    -np.inf: 0,  # air
    -400: 602,  # fat
    -40: 507,  # soft tissue
    25: 601,  # muscle
    70: 509,  # organs
    150: 516,  # marrow
    450: 515,  # compact bone
}


def convert_head(source: Path, output: Path) -> None:
    """Make the sulci part of the brain, as people draw it for radiotherapy."""
    head = read_nifti(source, Modality.MR)
    labels_zyx = head.values_zyx
    brain_labels = read_tissues(TISSUES).structures["Brain"]
    brain = Mask.of(head.geometry, np.isin(labels_zyx, brain_labels))

    in_all_directions = [SULCUS_RADIUS_MM] * 6
    margin = Margin(*in_all_directions)
    closed_brain = shrink(expand(brain, margin), margin)
    is_fluid = labels_zyx == FLUID_LABEL
    labels_zyx[closed_brain.to_array() & is_fluid] = FLUID_IN_SULCI_LABEL
    write_nifti(head, output)


def convert_other_site(source: Path, output: Path) -> None:
    """Sort a CT into rough tissue classes.

    Painted as MR, they teach the network what is not a head.
    """
    scan = read_nifti(source, Modality.CT)
    smooth_hu = ndimage.gaussian_filter(scan.values_zyx, CT_SMOOTHING_VOXELS)
    lowest_hu = list(LABEL_FROM_HU)
    classes_zyx = np.digitize(smooth_hu, lowest_hu) - 1

    label_of_class = np.array(list(LABEL_FROM_HU.values()))
    labels_zyx = label_of_class[classes_zyx]
    is_body = find_body(scan).to_array()
    labels_zyx[~is_body] = 0
    write_nifti(replace(scan, values_zyx=labels_zyx), output)


def convert_test_scan(source: Path, output: Path) -> None:
    """Write a real T1 scan with DLMUSE's labels, which are only ever compared with."""
    output.mkdir(parents=True, exist_ok=True)
    image = read_nifti(source, Modality.MR)
    write_nifti(image, output / "MR.nii.gz")

    labels_path = source.with_name(f"{stem_of(source)}_DLMUSE.nii.gz")
    labels_zyx = NiftiFile.read(labels_path).values_zyx
    masks = {name: labels_zyx == label for name, label in DLMUSE_LABELS.items()}
    masks["Brain"] = labels_zyx > 0
    for name, mask_zyx in masks.items():
        mask = replace(image, values_zyx=mask_zyx.astype(np.float32))
        write_nifti(mask, output / f"{name}.nii.gz")


def main(heads: Path, other_sites: Path, real_scans: Path, output: Path) -> None:
    for part in ("train", "validation"):
        (output / part).mkdir(parents=True, exist_ok=True)
    shutil.copy(TISSUES, output)

    for path in nifti_files(heads, "*"):
        name = stem_of(path)
        if name == MISLABELLED:
            continue
        part = "validation" if name in VALIDATION else "train"
        convert_head(path, output / part / f"{name}.nii.gz")
    for path in nifti_files(other_sites, "*"):
        convert_other_site(path, output / "train" / path.name)
    for path in nifti_files(real_scans, "*_T1"):
        convert_test_scan(path, output / "test" / stem_of(path))


if __name__ == "__main__":
    typer.run(main)
