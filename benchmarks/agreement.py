"""Do we label the same voxels as nnU-Net and TotalSegmentator, given the same weights?

With --record, a tiny version on phantoms is stored for the tests.
"""

import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.harness import SCRATCH, ask_peer, scans
from benchmarks.plans import (
    new_architecture,
    old_architecture,
    published_stand_in,
    stand_in,
)
from contour_node.core.volume import Volume
from contour_node.inference.engine import Engine
from contour_node.models.catalogue import members
from contour_node.nifti.writer import write_nifti
from tests.support.imported import RECORDED, agreement, import_results, our_classes
from tests.support.phantoms import textured

REQUIRED_AGREEMENT = 0.999
TRAINING_STEPS = 80
REGION_LABELS = {"background": 0, "all": [1, 2, 3], "dense": [2, 3], "bone": 2}
PUBLISHED_PATCH = [32, 48, 48]

CUBE_KERNEL = [3, 3, 3]
FLAT_KERNEL = [1, 3, 3]
NO_STRIDE = [1, 1, 1]
HALVING = [2, 2, 2]
HALVING_IN_PLANE = [1, 2, 2]


@dataclass
class Scan:
    volume: Volume
    dicom_folder: Path | None = None  # for TotalSegmentator; else it gets NIfTI


@dataclass
class Comparison:
    """Stand-in models that we and a peer both run on one scan."""

    name: str
    scan_kind: str  # ct, mr or head
    stand_ins: list
    task: str = ""  # TotalSegmentator's; without one, the peer is nnU-Net


@dataclass
class Setup:
    """Where the stand-ins are kept, and how large and how well trained they are."""

    home: Path
    steps: int
    width: int = 8
    coarsening: float = 1  # of the spacings that are ours to choose

    def scan_file(self, kind):
        return self.home / f"{kind}.nii.gz"

    def peer_result(self, comparison):
        return self.home / f"{comparison.name}.npz"


def nnunet_comparisons(setup):
    """Between them, these use each feature of nnU-Net that we reproduce."""

    def comparison(name, scan_kind, spacing_mm, patch, **options):
        configuration = "3d_fullres" if len(patch) == 3 else "2d"
        model = stand_in(
            folder=setup.home / name / f"nnUNetTrainer__nnUNetPlans__{configuration}",
            spacing=[mm * setup.coarsening for mm in spacing_mm],
            patch=patch,
            steps=setup.steps,
            **options,
        )
        return Comparison(name, scan_kind, [model])

    yield comparison(
        name="old-plain",
        scan_kind="ct",
        architecture=old_architecture(setup.width, stages=2),
        spacing_mm=[2.5, 2.2, 2.2],
        patch=[32, 48, 48],
    )
    yield comparison(
        name="residual",
        scan_kind="mr",
        architecture=new_architecture(
            setup.width,
            kernels=[FLAT_KERNEL, CUBE_KERNEL, CUBE_KERNEL],
            strides=[NO_STRIDE, HALVING_IN_PLANE, HALVING],
            blocks=[1, 2, 2],
        ),
        spacing_mm=[7, 1.9, 1.9],
        patch=[16, 48, 48],
        channel="T2",
        folds=2,
        mirror_axes=[0, 1, 2],
        reader="SimpleITKIO",
    )
    yield comparison(
        name="2d",
        scan_kind="ct",
        architecture=new_architecture(
            setup.width,
            kernels=[[3, 3], [3, 3], [3, 3]],
            strides=[[1, 1], [2, 2], [2, 2]],
        ),
        spacing_mm=[2.4, 2.4],
        patch=[96, 96],
        mirror_axes=[0, 1],
        reader="NibabelIO",
    )
    yield comparison(
        name="regions",
        scan_kind="mr",
        architecture=new_architecture(
            setup.width,
            kernels=[CUBE_KERNEL, CUBE_KERNEL],
            strides=[NO_STRIDE, HALVING],
        ),
        spacing_mm=[2, 4, 2.2],
        patch=[48, 24, 48],
        channel="MR",
        transpose=[2, 0, 1],
        labels=REGION_LABELS,
        regions_class_order=[1, 3, 2],
        masked=True,
    )


def total_segmentator_comparisons(setup):
    def stand_ins(group, spacing_mm, steps=setup.steps):
        return [
            published_stand_in(
                home=setup.home,
                name=name,
                architecture=old_architecture(setup.width, stages=2),
                spacing=spacing_mm,
                patch=PUBLISHED_PATCH,
                steps=steps,
            )
            for name in members(group)
        ]

    fast = stand_ins("total-3mm", [3, 3, 3])
    yield Comparison("total-3mm", "ct", fast, task="total")

    mr_parts = stand_ins("total-mr", [1.5, 1.5, 1.5])
    yield Comparison("total-mr", "mr", mr_parts, task="total_mr")

    head_steps = 4 * setup.steps
    finder = stand_ins("total-6mm", [6, 6, 6], head_steps)
    glands = stand_ins("head-glands-cavities", [1, 0.75, 0.75], head_steps)
    yield Comparison(
        name="head-glands-cavities",
        scan_kind="head",
        stand_ins=finder + glands,
        task="head_glands_cavities",
    )

    if setup.coarsening == 1:
        ct_parts = stand_ins("total", [1.5, 1.5, 1.5])
        yield Comparison("total", "ct", ct_parts, task="total")


def run(setup, scan_by_kind):
    """Print the agreement in each comparison, and return the lowest."""
    comparisons = [*nnunet_comparisons(setup), *total_segmentator_comparisons(setup)]
    _run_peers(setup, comparisons, scan_by_kind)

    engine = Engine("auto")
    weights = "trained" if setup.steps else "random"
    shares = []
    for comparison in comparisons:
        volume = scan_by_kind[comparison.scan_kind].volume
        ours = our_classes(engine, volume, _imported_models(comparison))
        theirs = np.load(setup.peer_result(comparison))["classes"]
        share = agreement(ours, theirs)
        shares.append(share)

        voxels = np.count_nonzero(theirs)
        title = f"{comparison.name:<21} {weights:<8}"
        print(f"{title} {share:.4%} of {voxels}", flush=True)
    return min(shares)


def real_scans():
    """A few slices of a real scan of each kind."""
    ct_series = scans.series("thorax-xio")
    ct_slices = slice(50, 66)
    ct_folder = SCRATCH / "agreement-ct"
    ct_folder.mkdir(parents=True, exist_ok=True)
    for frame in ct_series.frames[ct_slices]:
        shutil.copy(frame.image.path, ct_folder)

    # TotalSegmentator's converter fails on this MR's empty headers, so it gets NIfTI.
    mr = scans.series("mr-thigh-mim").volume

    head = scans.openkbp_case("validation/pt_220")
    brainstem_start = head.masks["Brainstem"].box.z.start
    head_slices = slice(brainstem_start, brainstem_start + 10)
    return {
        "ct": Scan(_slices_of(ct_series.volume, ct_slices), ct_folder),
        "mr": Scan(_slices_of(mr, slice(12, 28))),
        "head": Scan(_slices_of(head.volume, head_slices)),
    }


def record():
    """Store tiny random stand-ins, and the peers' results with them, for the tests."""
    shutil.rmtree(RECORDED, ignore_errors=True)
    phantoms = {kind: Scan(textured(kind)) for kind in ("ct", "mr", "head")}
    setup = Setup(RECORDED, steps=0, width=4, coarsening=1.5)
    run(setup, phantoms)

    for kind in phantoms:
        setup.scan_file(kind).unlink()
    (RECORDED / "config.json").unlink()


def main():
    shares = []
    for steps in (TRAINING_STEPS, 0):
        setup = Setup(SCRATCH / f"agreement-{steps}", steps)
        shares.append(run(setup, real_scans()))
    if min(shares) < REQUIRED_AGREEMENT:
        sys.exit(f"Below {REQUIRED_AGREEMENT:.1%}")


def _run_peers(setup, comparisons, scan_by_kind):
    """Have the peers build the stand-ins, and write their label maps."""
    setup.home.mkdir(parents=True, exist_ok=True)
    for kind, scan in scan_by_kind.items():
        write_nifti(scan.volume, setup.scan_file(kind))

    stand_ins = []
    nnunet_calls = []
    total_segmentator_calls = []
    for comparison in comparisons:
        stand_ins += comparison.stand_ins
        call = {
            "image": setup.scan_file(comparison.scan_kind),
            "output": setup.peer_result(comparison),
        }
        if comparison.task:
            scan = scan_by_kind[comparison.scan_kind]
            call["image"] = scan.dicom_folder or call["image"]
            call["task"] = comparison.task
            call["fast"] = comparison.name == "total-3mm"
            total_segmentator_calls.append(call)
        else:
            call["results"] = comparison.stand_ins[0]["folder"]
            nnunet_calls.append(call)

    ask_peer("stand_ins.build", stand_ins, setup.home)
    ask_peer("predictions.nnunet", nnunet_calls, setup.home)
    ask_peer("predictions.total_segmentator", total_segmentator_calls, setup.home)


def _imported_models(comparison):
    profile = "totalsegmentator" if comparison.task else "nnunet"
    return [
        import_results(model["folder"], SCRATCH / f"m{number}", profile)
        for number, model in enumerate(comparison.stand_ins)
    ]


def _slices_of(volume, slices):
    box = volume.geometry.whole.with_side(0, slices)
    return replace(
        volume,
        values_zyx=volume.values_zyx[box],
        geometry=volume.geometry.crop(box),
    )


if __name__ == "__main__":
    if "--record" in sys.argv:
        record()
    else:
        main()
