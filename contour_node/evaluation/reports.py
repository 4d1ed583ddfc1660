"""Results as files: one self-contained HTML page, or CSV."""

import csv
import math
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from contour_node.evaluation import statistics
from contour_node.evaluation.comparison import Comparison, Options
from contour_node.evaluation.metrics import Agreement

_DOSE_DEFINITIONS = {
    "dmean_gy, dmax_gy": "The mean and the highest dose in the structure.",
    "d0.03cc_gy, d95_gy": "The least dose in the hottest 0.03 cc, or 95%, of the structure.",
    "v20gy_percent": "The share of the structure that gets at least 20 Gy.",
    "limits of agreement": "The mean difference, less and plus 1.96 standard deviations.",
}


def render(page: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "pages"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["number"] = _number
    return environment.get_template(page).render(values)


def cohort_report(
    title: str,
    comparisons: list[Comparison],
    options: Options,
    notes: list[str],
    expected: Collection[str] = (),
    identity: dict[str, str] | None = None,
) -> str:
    from contour_node.evaluation.figures import cohort_figures  # noqa: PLC0415 - slow

    groups = statistics.by_group(comparisons, expected)
    pooled = {comparison.group for own in groups.values() for comparison in own}
    return render(
        "cohort.html",
        title=title,
        cases=len({comparison.case for comparison in comparisons}),
        options=options,
        notes=notes,
        comparisons=comparisons,
        geometric=statistics.GEOMETRIC,
        summaries=statistics.summary_rows(groups),
        doses=statistics.dose_rows(groups),
        unmatched=sorted(
            {each.structure for each in comparisons if each.group not in pooled}
        ),
        figures=cohort_figures(groups),
        definitions={each.name: each.metadata["meaning"] for each in fields(Agreement)}
        | _DOSE_DEFINITIONS,
        identity=identity,
    )


def write_csv(rows: list[dict[str, Any]], path: Path) -> None:
    plain = [
        {key: _cell(v) for key, v in row.items() if not isinstance(v, list | dict)}
        for row in rows
    ]
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(
            file, list(dict.fromkeys(key for row in plain for key in row))
        )
        writer.writeheader()
        writer.writerows(plain)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(
        ("=", "+", "-", "@")
    )
    return f"'{value}" if is_formula else value


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "∞" if math.isinf(value) else "-"
    return f"{value:.{3 if abs(value) < 1 else 1 if abs(value) < 100 else 0}f}"
