"""A 1.5 mm plan of the true architecture. The peer only goes from NIfTI to NIfTI."""

from dataclasses import replace

from benchmarks.harness import OURS, PEERS, SCRATCH, compare, measure, scans
from benchmarks.plans import old_architecture, stand_in
from benchmarks.total_segmentator import prepared
from contour_node.core.box import Box
from contour_node.dicom.export import write_series
from contour_node.nifti.writer import write_nifti

# 189 x 285 x 285 mm of the thorax: 4 tiles.
PART = Box(slice(20, 83), slice(110, 402), slice(110, 402))
LABELS = {"background": 0} | {f"class{n}": n for n in range(1, 25)}


def main():
    folder = SCRATCH / "Dataset900_StandIn" / "nnUNetTrainer__nnUNetPlans__3d_fullres"
    prepared(
        stand_in(
            folder, old_architecture(32, 6), [1.5] * 3, [128] * 3, LABELS, steps=40
        ),
        "fine",
        "nnunet",
    )
    whole = scans.series("thorax-xio").volume
    volume = replace(
        whole, values_zyx=whole.values_zyx[PART], geometry=whole.geometry.crop(PART)
    )
    write_series(volume, SCRATCH / "chest")
    (SCRATCH / "chest-nifti").mkdir(exist_ok=True)
    write_nifti(volume, SCRATCH / "chest-nifti" / "chest_0000.nii.gz")
    ours = measure(
        *OURS, "contour", SCRATCH / "chest", "-t", "fine", "-o", SCRATCH / "ours.dcm"
    )
    theirs = measure(
        *(
            "env",
            f"nnUNet_results={SCRATCH}",
            PEERS / "nnUNetv2_predict",
            "-d",
            900,
            "-c",
            "3d_fullres",
            "-f",
            0,
        ),
        *(
            "-i",
            SCRATCH / "chest-nifti",
            "-o",
            SCRATCH / "chest-labels",
            "-device",
            "cpu",
        ),
    )
    compare("chest at 1.5 mm", ours, "nnUNetv2_predict", theirs)
