"""Contouring the demo head again, to notice a changed driver, library, model or CPU."""

import json
from pathlib import Path

from contour_node.config.settings import Settings
from contour_node.core.case import Case
from contour_node.errors import HoldError
from contour_node.files import replace_file
from contour_node.pipeline import Pipeline
from contour_node.qa.synthetic import average_head
from contour_node.store.store import Store

TEMPLATE = "head-neck"
_DECIMALS = 3

# For each structure, its volume in cc and then its centroid's x, y and z in mm.
Measurements = dict[str, list[float]]


def check_constancy(
    settings: Settings,
    store: Store,
    pipeline: Pipeline,
    owner: str,
    accept: bool = False,
) -> str:
    """Contour the demo head, and compare the result with this machine's baseline.

    The baseline is the machine's first result, or the last that was accepted. `owner`
    says who runs the test, as NAME@HOST. Returns the problem, which is also raised as
    an alert, or an empty text if there is none.
    """
    try:
        measurements = _measure_demo_head(settings, pipeline)
    except HoldError as error:
        problem = (
            f"The constancy test of {owner} failed, as the demo head was held. {error}"
        )
        store.alert(problem)
        return problem

    path = _baseline_path(settings, pipeline, owner)
    baseline = _read_baseline(path)
    if accept or not baseline:
        content = json.dumps(measurements).encode()
        replace_file(path, [content])
        baseline = measurements

    changed = _changed_structures(measurements, baseline)
    if changed:
        names = ", ".join(changed)
        problem = f"The constancy test of {owner} differs from its baseline in {names}."
        store.alert(problem)
        return problem

    event = "baseline" if accept else "constant"
    store.record(event, role=owner)
    return ""


def _measure_demo_head(settings: Settings, pipeline: Pipeline) -> Measurements:
    case = Case.of(average_head())
    result = pipeline.contour(case, settings.template(TEMPLATE))
    measurements = {}
    for structure in result.drawn:
        volume_cc = round(structure.mask.volume_cc, _DECIMALS)
        centroid_lps = structure.mask.centroid_lps.round(_DECIMALS)
        measurements[structure.name] = [volume_cc, *centroid_lps.tolist()]
    return measurements


def _baseline_path(settings: Settings, pipeline: Pipeline, owner: str) -> Path:
    """Each host has a baseline of its own for each type of device."""
    _, _, host = owner.partition("@")
    device_type = pipeline.engine.device.type
    return settings.data_dir / "constancy" / f"{device_type}@{host}.json"


def _read_baseline(path: Path) -> Measurements:
    if not path.exists():
        return {}
    baseline: Measurements = json.loads(path.read_bytes())
    return baseline


def _changed_structures(current: Measurements, baseline: Measurements) -> list[str]:
    """Name the structures that differ, or that only one of the two has."""
    names = sorted({*current, *baseline})
    return [name for name in names if current.get(name) != baseline.get(name)]
