"""Contouring the demo head again, to notice a changed driver, library, model or processor."""

import json

from contour_node.config.settings import Settings
from contour_node.core.case import Case
from contour_node.errors import HoldError
from contour_node.files import replace_file
from contour_node.pipeline import Pipeline
from contour_node.qa.synthetic import average_head
from contour_node.store.store import Store

TEMPLATE = "head-neck"


def check_constancy(
    settings: Settings,
    store: Store,
    pipeline: Pipeline,
    owner: str,
    accept: bool = False,
) -> str:
    """What differs from this machine's first run, or its last accepted one; empty if nothing."""
    try:
        result = pipeline.contour(Case.of(average_head()), settings.template(TEMPLATE))
    except HoldError as error:
        problem = (
            f"The constancy test of {owner} failed, as the demo head was held. {error}"
        )
        store.alert(problem)
        return problem
    found = {
        s.name: [round(s.mask.volume_cc, 3), *s.mask.centroid_lps.round(3).tolist()]
        for s in result.drawn
    }
    machine = f"{pipeline.engine.device.type}@{owner.partition('@')[2]}"
    path = settings.data_dir / "constancy" / f"{machine}.json"
    baseline = json.loads(path.read_bytes()) if path.exists() else {}
    if accept or not baseline:
        replace_file(path, [json.dumps(found).encode()])
        baseline = found
    changed = sorted(
        name for name in {*found, *baseline} if found.get(name) != baseline.get(name)
    )
    if changed:
        names = ", ".join(changed)
        problem = f"The constancy test of {owner} differs from its baseline in {names}."
        store.alert(problem)
        return problem
    store.record("baseline" if accept else "constant", role=owner)
    return ""
