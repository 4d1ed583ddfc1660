"""From the training cases to the manifest of the model that will be trained on them."""

import numpy as np

from contour_node.catalogue.manifest import Label, Manifest, Stage, Window
from contour_node.errors import ContourNodeError
from contour_node.training.cases import Case

SPACING_MM = (3.0, 3.0, 3.0)
PATCH = (48, 48, 64)
SOFT_TISSUE = Window(low=-200, high=250, mean=0, std=120)
AIR_TO_BONE = Window(low=-1000, high=1800, mean=0, std=700)

# Full resolution costs most and adds least, so the top level has one convolution each way.
STAGES = (
    Stage(width=16, stride=(1, 1, 1), encoder_depth=1),
    Stage(width=32, stride=(2, 2, 2)),
    Stage(width=64, stride=(2, 2, 2)),
    Stage(width=96, stride=(2, 2, 2)),
    Stage(width=128, stride=(2, 2, 2)),
)


def plan_model(cases: list[Case], name: str, version: str) -> Manifest:
    names = sorted({label for case in cases for label, mask in case.masks.items() if mask})
    if not names:
        raise ContourNodeError("No training patient has a structure drawn.")
    spacings = [case.volume.geometry.spacing_mm for case in cases if any(case.masks.values())]
    return Manifest(
        name=name,
        version=version,
        modality="CT",
        labels=tuple(_label(cases, label) for label in names),
        stages=STAGES,
        windows=(SOFT_TISSUE, AIR_TO_BONE),
        spacing_mm=SPACING_MM,
        resolution_mm=tuple(np.maximum(np.percentile(spacings, 10, axis=0), SPACING_MM).round(2)),
        max_spacing_mm=tuple(np.maximum(1.2 * np.max(spacings, axis=0), 5.5).round(1)),
        patch=PATCH,
    )


def _label(cases: list[Case], name: str) -> Label:
    volumes_cc = [case.masks[name].volume_cc for case in cases if case.masks.get(name)]
    low, high = np.percentile(volumes_cc, [2.5, 97.5]) * (0.75, 1.25)
    return Label(name=name, volume_range_cc=(round(low, 1), round(high, 1)))
