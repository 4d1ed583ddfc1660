"""Turn the public data into the label maps that `contour-node train` reads; see README.md here."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scipy import ndimage

from contour_node.anatomy.body import find_body
from contour_node.core.mask import Mask
from contour_node.nifti.reader import read_nifti
from contour_node.nifti.writer import write_nifti
from contour_node.structures.margins import Margin, expand, shrink
from contour_node.training.nifti_scans import nifti_files, stem_of
from contour_node.training.tissues import TISSUES_FILE, read_tissues

TISSUES = Path(__file__).with_name(TISSUES_FILE)
VALIDATION = ("training_seg_06", "training_seg_13", "training_seg_19")
MISLABELLED = (
    "training_seg_07"  # most of its left hippocampus is labelled as something else
)
FLUID, FLUID_IN_SULCI = 24, 600
SULCUS_RADIUS_MM = 8
DLMUSE_LABELS = {"Brainstem": 35, "Hippocampus_L": 48, "Hippocampus_R": 47}
# The lowest HU of air, fat, soft tissue, muscle, organs, marrow and compact bone.
LABEL_FROM_HU = {-np.inf: 0, -400: 602, -40: 507, 25: 601, 70: 509, 150: 516, 450: 515}


def convert_head(source: Path, target: Path) -> None:
    """The sulci become part of the brain, as people draw it for radiotherapy."""
    head = read_nifti(source, "MR")
    labels = head.values_zyx
    brain = Mask.of(
        head.geometry, np.isin(labels, read_tissues(TISSUES).structures["Brain"])
    )
    margin = Margin(*[SULCUS_RADIUS_MM] * 6)
    labels[shrink(expand(brain, margin), margin).to_array() & (labels == FLUID)] = (
        FLUID_IN_SULCI
    )
    write_nifti(head, target)


def convert_other_site(source: Path, target: Path) -> None:
    """A CT's rough tissue classes, painted as MR, teach the network what is not a head."""
    scan = read_nifti(source, "CT")
    classes = (
        np.digitize(ndimage.gaussian_filter(scan.values_zyx, 0.5), list(LABEL_FROM_HU))
        - 1
    )
    labels = (
        np.array(list(LABEL_FROM_HU.values()))[classes] * find_body(scan).to_array()
    )
    write_nifti(replace(scan, values_zyx=labels), target)


def convert_test_scan(source: Path, target: Path) -> None:
    """A real T1 scan with DLMUSE's labels, which are only ever compared with."""
    target.mkdir(parents=True, exist_ok=True)
    image = read_nifti(source, "MR")
    write_nifti(image, target / "MR.nii.gz")
    labels = read_nifti(
        source.with_name(f"{stem_of(source)}_DLMUSE.nii.gz"), "MR"
    ).values_zyx
    masks = {name: labels == value for name, value in DLMUSE_LABELS.items()} | {
        "Brain": labels > 0
    }
    for name, mask in masks.items():
        write_nifti(
            replace(image, values_zyx=mask.astype(np.float32)),
            target / f"{name}.nii.gz",
        )


def main(heads: Path, other_sites: Path, real_scans: Path, output: Path) -> None:
    for part in ("train", "validation"):
        (output / part).mkdir(parents=True, exist_ok=True)
    shutil.copy(TISSUES, output)
    for path in nifti_files(heads, "*"):
        if (name := stem_of(path)) != MISLABELLED:
            part = "validation" if name in VALIDATION else "train"
            convert_head(path, output / part / f"{name}.nii.gz")
    for path in nifti_files(other_sites, "*"):
        convert_other_site(path, output / "train" / path.name)
    for path in nifti_files(real_scans, "*_T1"):
        convert_test_scan(path, output / "test" / stem_of(path))


if __name__ == "__main__":
    typer.run(main)
