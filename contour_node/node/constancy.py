"""Contouring the demo head again, to notice a changed driver, library, model or processor."""

import json

from contour_node.config.settings import Settings
from contour_node.errors import HoldError
from contour_node.imaging.series import Series
from contour_node.imaging.synthetic import average_head
from contour_node.pipeline import Pipeline
from contour_node.store.store import Store

TEMPLATE = "head-neck"


def check_constancy(
    settings: Settings, store: Store, pipeline: Pipeline, owner: str, accept: bool = False
) -> list[str]:
    """The structures that differ from this machine's first run, or its last accepted one."""
    try:
        result = pipeline.contour(Series(average_head(), [], []), settings.template(TEMPLATE))
        found = {
            s.name: [round(s.mask.volume_cc, 3), *s.mask.centroid_lps.round(3).tolist()]
            for s in result.drawn
        }
    except HoldError:
        found = {}
    path = (
        settings.data_dir
        / "constancy"
        / f"{pipeline.engine.device.type}@{owner.partition('@')[2]}.json"
    )
    if accept or not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(found))
    baseline = json.loads(path.read_bytes())
    changed = sorted(name for name in {*found, *baseline} if found.get(name) != baseline.get(name))
    if changed or not found:
        what = ", ".join(changed) or "every structure"
        with store.writing() as transaction:
            transaction.alert(f"The constancy test of {owner} differs from its baseline in {what}.")
    else:
        store.record("baseline" if accept else "constant", role=owner)
    return changed
