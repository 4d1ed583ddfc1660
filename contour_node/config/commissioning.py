"""Whether a template has been commissioned with exactly today's weights, formulas and software."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from contour_node import __version__
from contour_node.config.settings import Settings
from contour_node.models.installed import MANIFEST_FILE
from contour_node.templates.template import Template

UNCOMMISSIONED = "UNCOMMISSIONED"


def identity(template: Template, settings: Settings) -> dict[str, str]:
    """SHA-256 by what it is of."""
    entries = [
        (e.name, e.expression, e.term, e.is_sent, sorted(e.skipped_checks))
        for e in template.entries.values()
    ]
    digests = {
        f"contour-node {__version__}": _software_digest(),
        f"template {template.name}": _digest(
            repr((template.modality, entries)).encode()
        ),
    }
    for name in sorted(settings.models.needed_by(template.model_names)):
        model = settings.models.get(name)
        digests[f"weights of {name}"] = model.manifest.weights_sha256
        digests[f"manifest of {name}"] = _digest(
            (model.folder / MANIFEST_FILE).read_bytes()
        )
    return digests


def record_commissioning(template: Template, settings: Settings, operator: str) -> None:
    path = _record_path(template, settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "operator": operator,
        "identity": identity(template, settings),
    }
    (partial := path.with_suffix(".partial")).write_text(json.dumps(record, indent=1))
    partial.replace(path)


def commissioning_status(template: Template, settings: Settings) -> str:
    path = _record_path(template, settings)
    if not path.exists():
        return UNCOMMISSIONED
    record, now = json.loads(path.read_bytes()), identity(template, settings)
    if changed := [
        what for what, digest in now.items() if record["identity"].get(what) != digest
    ]:
        return f"{UNCOMMISSIONED} since a change to {', '.join(changed)}"
    return f"commissioned {record['date']}"


def _record_path(template: Template, settings: Settings) -> Path:
    return (
        settings.data_dir
        / "commissioning"
        / f"{_digest(template.name.encode())[:16]}.json"
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@cache
def _software_digest() -> str:
    package = Path(__file__).parents[1]
    files = sorted(
        path
        for kind in ("py", "csv")
        for path in package.glob(f"**/*.{kind}")
        if "bundled" not in path.parts
    )
    return _digest(b"".join(path.read_bytes() for path in files))
