"""How well a model does on patients that it never saw."""

from collections.abc import Iterable

from contour_node.catalogue.installed import Model
from contour_node.inference.engine import Engine
from contour_node.structures.body import find_body
from contour_node.structures.mask import Mask
from contour_node.training.cases import Case


def dice(first: Mask, second: Mask) -> float:
    return 2 * (first & second).volume_cc / (first.volume_cc + second.volume_cc)


def score_model(engine: Engine, model: Model, cases: Iterable[Case]) -> dict[str, list[float]]:
    """For each label, the Dice of every case in which it was drawn. A miss counts as 0."""
    scores: dict[str, list[float]] = {name: [] for name in model.manifest.label_names}
    for case in cases:
        drawn = [name for name in scores if case.masks.get(name)]
        found = engine.segment(
            model, case.volume, find_body(case.volume), {n.lower() for n in drawn}
        )
        for name in drawn:
            scores[name].append(dice(found[name], case.masks[name]))
    return scores
