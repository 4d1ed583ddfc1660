"""Commands that measure contours."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from contour_node.cli.contouring import TemplateName
from contour_node.cli.options import (
    AsJson,
    OptionalConfig,
    complain,
    operator,
    print_rows,
)
from contour_node.errors import ContourNodeError

if TYPE_CHECKING:
    from contour_node.config.settings import Settings
    from contour_node.evaluation.cohorts import Cohort
    from contour_node.evaluation.comparison import Options

Tolerance = Annotated[
    float, typer.Option(min=0, help="In mm, for surface Dice and added path.")
]
CommonSlices = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Compare it only where both are drawn."),
]
Metrics = Annotated[
    list[str] | None, typer.Option(help="A further dose metric: D98%, D2cc, V20Gy.")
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
    from contour_node.config.settings import load_settings
    from contour_node.evaluation.cohorts import evaluate_files
    from contour_node.evaluation.reports import cohort_report

    options = _options(
        load_settings(config), metric, constraints, tolerance, common_slices
    )
    cohort = evaluate_files(auto, reference, images, dose, options)
    if html:
        html.write_text(
            cohort_report(
                "Contour evaluation", cohort.comparisons, options, cohort.notes
            ),
            "utf-8",
        )
    _show(cohort, csv, as_json)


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
    from contour_node.config.commissioning import identity, record_commissioning
    from contour_node.config.settings import load_settings
    from contour_node.evaluation.cohorts import evaluate_template
    from contour_node.evaluation.reports import cohort_report

    settings = load_settings(config)
    chosen, options = (
        settings.template(template),
        _options(settings, metric, constraints, tolerance, common_slices),
    )
    if not output.absolute().parent.is_dir():
        raise ContourNodeError(
            f"Cannot write {output}: name a file in a folder that exists."
        )
    cohort = evaluate_template(folder, chosen, settings, options)
    if not any(each.auto_structure for each in cohort.comparisons):
        raise ContourNodeError(
            "\n".join([f"Nothing of {chosen.name} could be compared.", *cohort.notes])
        )
    title, expected = (
        f"Commissioning of {chosen.name}",
        [entry.name for entry in chosen.sent],
    )
    report = cohort_report(
        title,
        cohort.comparisons,
        options,
        cohort.notes,
        expected,
        identity(chosen, settings),
    )
    output.write_text(report, "utf-8")
    record_commissioning(chosen, settings, operator())
    _show(cohort, csv, as_json)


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
    from contour_node.config.settings import load_settings
    from contour_node.dicom.dose import read_dose
    from contour_node.evaluation.drawings import Canvas, Drawing
    from contour_node.evaluation.dvh import dvh_of
    from contour_node.evaluation.reports import write_csv

    options = _options(load_settings(config), metric, constraints)
    drawing, grid = Drawing.read(structures), read_dose(dose)
    options.require_known_constraints(list(drawing.rois))
    canvas, rows = Canvas([drawing]), list[dict[str, Any]]()
    for name in drawing.rois:
        if own := dvh_of(drawing, name, grid, canvas):
            failed = "; ".join(
                c.text for c in options.constraints_on(name) if not c.is_met(own)
            )
            figures = own.summary(list(options.dose_metrics)) | {
                "outside_dose_cc": own.outside_cc
            }
            rows.append(
                {
                    "structure": name,
                    "volume_cc": own.volume_cc,
                    **figures,
                    "fails": failed,
                }
            )
    if csv:
        write_csv(rows, csv)
    print_rows(rows, rows[0] if rows else (), as_json)
    measured = [row["structure"] for row in rows]
    for name in options.constraints:
        if not options.is_among(name, measured):
            complain(
                f"The constraints on {name} were NOT TESTED: it is not drawn here."
            )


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


def _options(
    settings: Settings,
    metrics: list[str] | None,
    constraints: Path | None,
    tolerance: float = 0,
    common_slices: list[str] | None = None,
) -> Options:
    from contour_node.evaluation.comparison import Options
    from contour_node.evaluation.dvh import parse_metric, read_constraints

    try:
        list(map(parse_metric, metrics or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--metric") from error
    limits = read_constraints(constraints) if constraints else {}
    return Options(
        settings.aliases,
        tolerance,
        tuple(common_slices or ()),
        tuple(metrics or ()),
        limits,
    )


def _show(cohort: Cohort, csv: Path | None, as_json: bool) -> None:
    from contour_node.evaluation import statistics
    from contour_node.evaluation.reports import write_csv

    rows = [comparison.row() for comparison in cohort.comparisons]
    if csv:
        write_csv(rows, csv)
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
    for note in cohort.notes:
        complain(note)
