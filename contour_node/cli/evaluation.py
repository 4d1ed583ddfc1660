"""Commands that measure contours."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import contour_node
from contour_node.cli.contouring import TemplateName
from contour_node.cli.options import (
    AsJson,
    OptionalConfig,
    complain,
    operator,
    print_rows,
    progress_bars,
)
from contour_node.errors import ContourNodeError
from contour_node.memory import keep_freed_memory

if TYPE_CHECKING:
    from contour_node.evaluation.cohorts import Evaluation


def _checked_metrics(metrics: list[str] | None) -> list[str] | None:
    """A misspelt metric is wrong usage, which has an exit status of its own."""
    from contour_node.evaluation.dvh import parse_metric

    try:
        for metric in metrics or ():
            parse_metric(metric)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    return metrics


Tolerance = Annotated[
    float, typer.Option(min=0, help="In mm, for surface Dice and added path.")
]
CommonSlices = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Compare it only where both are drawn."),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        callback=_checked_metrics, help="A further dose metric: D98%, D2cc, V20Gy."
    ),
]
Constraints = Annotated[
    Path | None, typer.Option(help="An INI file with [constraints].")
]
CsvFile = Annotated[
    Path | None, typer.Option("--csv", help="Also write every row here.")
]


def evaluate(
    auto: Annotated[Path, typer.Option(help="An RTSTRUCT, or a folder of them.")],
    reference: Annotated[
        Path, typer.Option(help="Likewise; paired by frame of reference.")
    ],
    images: Annotated[
        Path | None, typer.Option(help="A folder: compare on the images' grid.")
    ] = None,
    dose: Annotated[
        Path | None, typer.Option(help="An RTDOSE, or a folder of them.")
    ] = None,
    tolerance: Tolerance = 3,
    common_slices: CommonSlices = None,
    metric: Metrics = None,
    constraints: Constraints = None,
    html: Annotated[Path | None, typer.Option(help="Also write a report here.")] = None,
    csv: CsvFile = None,
    as_json: AsJson = False,
    config: OptionalConfig = None,
) -> None:
    """Compare automatic contours with a reference."""
    with progress_bars() as progress:
        evaluation = contour_node.evaluate(
            auto,
            reference,
            images=images,
            dose=dose,
            tolerance_mm=tolerance,
            common_slices=common_slices or (),
            metrics=metric or (),
            constraints=constraints,
            config=config,
            progress=progress,
        )
    if html:
        evaluation.save_report(html)
    _show(evaluation, csv, as_json)


def commission(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Series, approved RTSTRUCTs, doses.")
    ],
    template: TemplateName,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The HTML report to write.")
    ],
    tolerance: Tolerance = 3,
    common_slices: CommonSlices = None,
    metric: Metrics = None,
    constraints: Constraints = None,
    csv: CsvFile = None,
    as_json: AsJson = False,
    config: OptionalConfig = None,
) -> None:
    """Run a template on approved cases, and write a report to sign."""
    from contour_node.config.settings import load_settings
    from contour_node.evaluation.comparison import Options
    from contour_node.qa import commissioning

    keep_freed_memory()
    settings = load_settings(config)
    chosen = settings.template(template)
    options = Options.checked(
        aliases=settings.aliases,
        tolerance_mm=tolerance,
        common_slices=common_slices or (),
        dose_metrics=metric or (),
        constraints_file=constraints,
    )
    with progress_bars() as progress:
        evaluation = commissioning.commission(
            folder, chosen, settings, options, output, operator(), progress
        )
    _show(evaluation, csv, as_json)


def dvh(
    structures: Annotated[Path, typer.Option(help="An RTSTRUCT.")],
    dose: Annotated[Path, typer.Option(help="An RTDOSE.")],
    metric: Metrics = None,
    constraints: Constraints = None,
    csv: CsvFile = None,
    as_json: AsJson = False,
    config: OptionalConfig = None,
) -> None:
    """Dose-volume figures for each structure."""
    from contour_node.evaluation.reports import write_csv

    table = contour_node.dvh(
        structures,
        dose,
        metrics=metric or (),
        constraints=constraints,
        config=config,
    )
    rows = table.rows()
    if csv:
        write_csv(rows, csv)
    columns = list(rows[0]) if rows else []
    print_rows(rows, columns, as_json)
    for warning in table.warnings:
        complain(warning)


def observers(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE[:SUFFIX]...",
            help="A suffix picks one set of several in a file.",
        ),
    ],
    auto: Annotated[
        Path | None, typer.Option(help="An RTSTRUCT to rank among them.")
    ] = None,
    as_json: AsJson = False,
    config: OptionalConfig = None,
) -> None:
    """Compare several observers with each other, with their STAPLE consensus, and with a model."""
    from contour_node.config.settings import load_settings
    from contour_node.evaluation.drawings import Drawing
    from contour_node.evaluation.observers import (
        MAX_OBSERVERS,
        compare_observers,
        with_suffix,
    )

    if not 2 <= len(set(files)) <= MAX_OBSERVERS:
        raise typer.BadParameter(f"name 2 to {MAX_OBSERVERS} observers")
    parts = {
        each: (each, "") if Path(each).exists() else each.rpartition(":")[::2]
        for each in files
    }
    drawings = {}
    for each, (path, suffix) in parts.items():
        siblings = [other for own, other in parts.values() if own == path]
        drawings[each] = with_suffix(Drawing.read(Path(path or each)), suffix, siblings)
        if not drawings[each].rois:
            raise ContourNodeError(f"No structure's name in {path} ends in {suffix}.")
    rows = list(
        compare_observers(
            drawings,
            Drawing.read(auto) if auto else None,
            load_settings(config).aliases,
        )
    )
    print_rows(
        rows,
        ("structure", "rank", "mean_dice", "staple_dice", "volume_cc", "observer"),
        as_json,
    )


def _show(cohort: Evaluation, csv: Path | None, as_json: bool) -> None:
    from contour_node.evaluation import statistics

    rows = cohort.rows()
    if csv:
        cohort.save_csv(csv)
    columns = ["structure", "auto_structure", *statistics.GEOMETRIC]
    columns += [
        key
        for key in ("difference_dmean_gy", "disagreements")
        if any(key in row for row in rows)
    ]
    if not as_json and len({row["case"] for row in rows}) > 1:
        rows = statistics.summary_rows(statistics.by_group(cohort.comparisons))
        rows = [
            row | {key: row[key].mean for key in statistics.GEOMETRIC} for row in rows
        ]
        columns = ["structure", "cases", "missed", *statistics.GEOMETRIC]
    print_rows(rows, columns, as_json)
    for note in cohort.warnings:
        complain(note)
