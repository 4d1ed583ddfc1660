"""Do we label the same voxels as nnU-Net and TotalSegmentator, given the same weights?

With --record, a tiny version on a phantom is stored for the tests.
"""

import shutil
import sys
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import SCRATCH, ask_peer, scans
from benchmarks.plans import (
    new_architecture,
    old_architecture,
    published_stand_in,
    stand_in,
)
from contour_node.inference.engine import Engine
from contour_node.models.catalogue import members
from contour_node.nifti.writer import write_nifti
from tests.support.imported import RECORDED, agreement, import_results, our_classes
from tests.support.phantoms import textured

REQUIRED = 0.999
TRAINING_STEPS = 80
REGIONS = {"background": 0, "all": [1, 2, 3], "dense": [2, 3], "bone": 2}


@dataclass
class Case:
    name: str
    image: str
    models: list
    task: str = ""  # TotalSegmentator's; else nnU-Net is the peer


def cases(home, steps, width, scale):
    """`scale` coarsens the spacings that are ours to choose."""

    def own(name, image, architecture, spacing, patch, **more):
        folder = (
            home
            / name
            / f"nnUNetTrainer__nnUNetPlans__{'3d_fullres' if len(patch) == 3 else '2d'}"
        )
        spacing = [mm * scale for mm in spacing]
        return Case(
            name,
            image,
            [stand_in(folder, architecture, spacing, patch, steps=steps, **more)],
        )

    def published(task, image, *spacings):
        plain = old_architecture(width, 2)
        models = [
            published_stand_in(
                home,
                name,
                plain,
                spacing,
                [32, 48, 48],
                steps * (4 if image == "head" else 1),
            )
            for group, spacing in spacings
            for name in members(group)
        ]
        return Case(spacings[-1][0], image, models, task)

    cube, flat, whole, halved = [3, 3, 3], [1, 3, 3], [1, 1, 1], [2, 2, 2]
    residual = new_architecture(
        width, [flat, cube, cube], [whole, [1, 2, 2], halved], [1, 2, 2]
    )
    planar = new_architecture(width, [[3, 3]] * 3, [[1, 1], [2, 2], [2, 2]])
    plain = new_architecture(width, [cube, cube], [whole, halved])
    regions = {
        "labels": REGIONS,
        "dataset": {"regions_class_order": [1, 3, 2]},
        "masked": True,
    }
    several = {"folds": 2, "mirror_axes": [0, 1, 2], "reader": "SimpleITKIO"}
    yield own(
        "old-plain", "ct", old_architecture(width, 2), [2.5, 2.2, 2.2], [32, 48, 48]
    )
    yield own(
        "residual", "mr", residual, [7, 1.9, 1.9], [16, 48, 48], channel="T2", **several
    )
    yield own(
        "2d", "ct", planar, [2.4, 2.4], [96, 96], mirror_axes=[0, 1], reader="NibabelIO"
    )
    yield own(
        "regions",
        "mr",
        plain,
        [2, 4, 2.2],
        [48, 24, 48],
        channel="MR",
        transpose=[2, 0, 1],
        **regions,
    )
    yield published("total", "ct", ("total-3mm", [3, 3, 3]))
    yield published("total_mr", "mr", ("total-mr", [1.5] * 3))
    yield published(
        "head_glands_cavities",
        "head",
        ("total-6mm", [6] * 3),
        ("head-glands-cavities", [1, 0.75, 0.75]),
    )
    if scale == 1:
        yield published("total", "ct", ("total", [1.5] * 3))


def run(home, images, steps, width=8, scale=1):
    """`images` gives each kind of scan as a volume, and as TotalSegmentator is to get it."""
    chosen = list(cases(home, steps, width, scale))
    for kind, (volume, _) in images.items():
        write_nifti(volume, _made(home) / f"{kind}.nii.gz")
    ask_peer(
        "stand_ins.build", [model for case in chosen for model in case.models], home
    )
    nnunet, published = [], []
    for case in chosen:
        call = {
            "image": home / f"{case.image}.nii.gz",
            "output": home / f"{case.name}.npz",
        }
        if case.task:
            call["image"] = images[case.image][1] or call["image"]
            published.append(
                call | {"task": case.task, "fast": case.name == "total-3mm"}
            )
        else:
            nnunet.append(call | {"results": case.models[0]["folder"]})
    ask_peer("predictions.nnunet", nnunet, home)
    ask_peer("predictions.total_segmentator", published, home)
    engine, shares = Engine("auto"), []
    for case in chosen:
        profile = "totalsegmentator" if case.task else "nnunet"
        models = [
            import_results(m["folder"], SCRATCH / f"m{n}", profile)
            for n, m in enumerate(case.models)
        ]
        theirs = np.load(home / f"{case.name}.npz")["classes"]
        shares.append(
            agreement(our_classes(engine, images[case.image][0], models), theirs)
        )
        weights = "trained" if steps else "random"
        print(
            f"{case.name:<21} {weights:<8} {shares[-1]:.4%} of {np.count_nonzero(theirs)}",
            flush=True,
        )
    return min(shares)


def real_images():
    """TotalSegmentator's converter fails on this MR's empty headers, so that goes as NIfTI."""
    ct, mr = scans.series("thorax-xio"), scans.series("mr-thigh-mim").volume
    slices, folder = slice(50, 66), _made(SCRATCH / "agreement-ct")
    for frame in ct.frames[slices]:
        shutil.copy(frame.image.path, folder)
    images = {
        "ct": (_part(ct.volume, (slices, *ct.geometry.whole[1:])), folder),
        "mr": (_part(mr, mr.geometry.whole.with_side(0, slice(12, 28))), None),
    }
    head = scans.openkbp_case("validation/pt_220")
    z = head.masks["Brainstem"].box[0].start
    return images | {
        "head": (
            _part(
                head.volume, head.volume.geometry.whole.with_side(0, slice(z, z + 10))
            ),
            None,
        )
    }


def record():
    home = RECORDED
    shutil.rmtree(home, ignore_errors=True)
    run(
        home,
        {kind: (textured(kind), None) for kind in ("ct", "mr", "head")},
        0,
        width=4,
        scale=1.5,
    )
    for leftover in (*home.glob("*.nii.gz"), home / "config.json"):
        leftover.unlink()


def _part(volume, box):
    return replace(
        volume, values_zyx=volume.values_zyx[box], geometry=volume.geometry.crop(box)
    )


def _made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


if __name__ == "__main__":
    if "--record" in sys.argv:
        record()
    elif (
        min(
            run(SCRATCH / f"agreement-{n}", real_images(), n)
            for n in (TRAINING_STEPS, 0)
        )
        < REQUIRED
    ):
        sys.exit(f"Below {REQUIRED:.1%}")
