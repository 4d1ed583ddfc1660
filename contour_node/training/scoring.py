"""How well a model does on patients that it never saw, and the limits that follow from that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from contour_node.anatomy.body import find_body
from contour_node.core.geometry import Geometry
from contour_node.core.modality import Modality
from contour_node.core.volume import Volume
from contour_node.evaluation.metrics import Agreement, agreement
from contour_node.inference.engine import Engine
from contour_node.inference.guard import Found, is_known_anatomy
from contour_node.inference.passes import Passes
from contour_node.models.installed import Model, Models
from contour_node.models.manifest import Manifest
from contour_node.training.cases import TrainingCase
from contour_node.training.survey import Survey

_LOW_CONFIDENCE_SDS = 2
_LANDMARK_SLACK = 0.1


@dataclass(frozen=True)
class Trial:
    """One scan: all that the model found, and how it compares where there is a reference."""

    found: dict[str, Found]
    scores: dict[str, Agreement]

    def is_held(self, manifest: Manifest) -> bool:
        return not is_known_anatomy(manifest, self.found)


def try_model(
    engine: Engine, models: Models, model: Model, case: TrainingCase
) -> Trial:
    names = set(map(str.lower, model.manifest.label_names))
    found = Passes(engine, models, case.volume, find_body(case.volume)).segment(
        model, names
    )
    return Trial(
        found,
        {
            n: agreement(found[n].mask, drawn)
            for n, drawn in case.masks.items()
            if drawn
        },
    )


def non_patients(modality: Modality) -> Iterator[tuple[str, TrainingCase]]:
    grid = Geometry.regular((50, 100, 100), (3, 3, 3))
    y, x = np.ogrid[:100, :100]
    noise = np.random.default_rng(0).normal(size=grid.shape)
    water = np.where(np.hypot(y - 50, x - 50) < 35, 1000, 0) + 10 * noise
    for name, above_air in (("a water phantom", water), ("noise", 1000 + 400 * noise)):
        values = np.abs(above_air) - 1000 * (modality == "CT")
        yield name, TrainingCase(Volume(values.astype(np.float32), grid, modality), {})


def with_limits(manifest: Manifest, found: Survey, trials: list[Trial]) -> Manifest:
    """Landmarks are the structures that were shown to be absent elsewhere, or else all."""
    absent = {
        name for r in found.training for name, cc in r.volumes_cc.items() if cc == 0
    }
    labels = []
    for label in manifest.labels:
        seen = [
            t.found[label.name].confidence or 0
            for t in trials
            if label.name in t.scores
        ]
        changes = {}
        if seen := [confidence for confidence in seen if confidence]:
            low = max(
                float(np.mean(seen))
                - _LOW_CONFIDENCE_SDS * max(float(np.std(seen)), 0.01),
                0,
            )
            changes["low_confidence"] = round(float(low), 3)
            if label.name in absent or not absent:
                changes["landmark_confidence"] = round(float(low) - _LANDMARK_SLACK, 3)
        labels.append(label.model_copy(update=changes))
    return manifest.model_copy(update={"labels": tuple(labels)})


def results_table(names: Iterable[str], trials: list[Trial]) -> list[str]:
    """In Markdown. A miss counts as Dice 0. Spearman is between confidence and Dice."""
    lines = [
        "| Structure | Scans | Dice | Surface Dice, 3 mm | Median HD95, mm | Spearman |",
        "|---|---|---|---|---|---|",
    ]
    means = []
    for name in names:
        own = [trial for trial in trials if name in trial.scores]
        if not own:
            lines.append(f"| {name} | 0 | not measured | | | |")
            continue
        dice, surface, hd95 = np.transpose(
            [(s.dice, s.surface_dice, s.hd95_mm) for s in (t.scores[name] for t in own)]
        )
        confidence = [trial.found[name].confidence or 0 for trial in own]
        is_ranked = len(own) > 4 and np.ptp(dice) > 0 and np.ptp(confidence) > 0
        rho = f"{spearmanr(confidence, dice).statistic:.2f}" if is_ranked else ""
        means.append(dice.mean())
        lines.append(
            f"| {name} | {len(own)} | {means[-1]:.3f} | "
            f"{surface.mean():.3f} | {np.median(hd95):.1f} | {rho} |"
        )
    return [*lines, f"| Mean | | {np.mean(means):.3f} | | | |"] if means else lines
