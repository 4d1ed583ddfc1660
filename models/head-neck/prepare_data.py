"""Turn the public data into the folders that `contour-node train` reads; see README.md here."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from contour_node.core.volume import AIR_HU, MAX_HU
from contour_node.nifti.reader import read_nifti
from contour_node.nifti.writer import write_nifti

TG263_NAMES = {
    "Brainstem": "Brainstem",
    "SpinalCord": "SpinalCord",
    "LeftParotid": "Parotid_L",
    "RightParotid": "Parotid_R",
    "Mandible": "Bone_Mandible",
    "Larynx": "Larynx",
    "Esophagus": "Esophagus",
}
OPENKBP_OFFSET_HU = 24
ABSENT_FROM_OTHER_SITES = ("Brainstem", "Parotid_L", "Parotid_R")
ABSENT_BELOW_THE_NECK = ("Bone_Mandible", "Larynx", "PTV_Draft")
REACHES_THE_NECK = "sarcoma-037"


def convert_openkbp_patient(source: Path, target: Path, suspect: str = "") -> None:
    target.mkdir(parents=True, exist_ok=True)
    image = read_nifti(source / "CT.nii.gz", "CT")
    hu = np.clip(image.values_zyx + OPENKBP_OFFSET_HU, AIR_HU, MAX_HU)
    write_nifti(replace(image, values_zyx=hu), target / "CT.nii.gz")
    for theirs, ours in TG263_NAMES.items():
        path = source / f"{theirs}.nii.gz"
        if path.exists() and not suspect.startswith(theirs):
            (target / f"{ours}.nii.gz").write_bytes(path.read_bytes())
    if targets := [
        read_nifti(path, "CT").values_zyx for path in source.glob("PTV*.nii.gz")
    ]:
        write_nifti(
            replace(image, values_zyx=np.max(targets, axis=0)),
            target / "PTV_Draft.nii.gz",
        )


def convert_other_site(source: Path, train: Path) -> None:
    """Empty masks teach the network that these organs are not in a pelvis or a thigh."""
    target = train / source.name.removesuffix(".nii.gz")
    target.mkdir(parents=True, exist_ok=True)
    image = read_nifti(source, "CT")
    hu = np.clip(image.values_zyx, AIR_HU, MAX_HU)
    write_nifti(replace(image, values_zyx=hu), target / "CT.nii.gz")
    below_neck = () if target.name == REACHES_THE_NECK else ABSENT_BELOW_THE_NECK
    for name in (*ABSENT_FROM_OTHER_SITES, *below_neck):
        write_nifti(
            replace(image, values_zyx=np.zeros_like(hu)), target / f"{name}.nii.gz"
        )


def main(openkbp: Path, other_sites: Path, output: Path) -> None:
    with (openkbp / "cases.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            folder = Path(row["split"], row["case"])
            convert_openkbp_patient(openkbp / folder, output / folder, row["suspect"])
    for path in sorted(other_sites.glob("*.nii.gz")):
        convert_other_site(path, output / "train")


if __name__ == "__main__":
    typer.run(main)
