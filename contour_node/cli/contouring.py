"""Commands that contour without a configured node."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from contour_node.cli.options import OptionalConfig, complain, progress_bars
from contour_node.errors import ContourNodeError

TemplateName = Annotated[str, typer.Option("--template", "-t", help="What to contour.")]
SeriesChoice = Annotated[
    str | None,
    typer.Option(help="The UID or number of the series, where there are several."),
]


def contour(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Searched at every depth.")
    ],
    template: TemplateName,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The RTSTRUCT to write.")
    ],
    config: OptionalConfig = None,
    series: SeriesChoice = None,
    preview: Annotated[
        Path | None, typer.Option(help="Also write an overlay picture.")
    ] = None,
) -> None:
    """Contour one series from a folder."""
    from contour_node.config.commissioning import commissioning_status
    from contour_node.config.settings import load_settings
    from contour_node.dicom.folder import choose_series
    from contour_node.dicom.rtstruct_writer import write_rtstruct
    from contour_node.dicom.series import assemble_series
    from contour_node.dicom.structure_set import Dialect
    from contour_node.pipeline import Pipeline

    settings = load_settings(config)
    chosen, images = settings.template(template), choose_series(folder, series)
    for path in filter(None, (output, preview)):
        if not path.absolute().parent.is_dir() or path.is_dir():
            raise ContourNodeError(
                f"Cannot write {path}: name a file in a folder that exists."
            )
        if path.exists() and any(path.samefile(image.path) for image in images):
            raise ContourNodeError(f"{path} is one of the images: choose another name.")
    scan = assemble_series(images, settings.node.accept_lossy)
    with progress_bars() as report:
        result = Pipeline(settings.models, settings.node.device, report).contour(
            scan, chosen
        )
    result = replace(result, commissioning=commissioning_status(chosen, settings))
    content = write_rtstruct(result, Dialect()).content
    if preview:
        from contour_node.evaluation.overlay import save_overlay

        save_overlay(scan.volume, content, preview)
    output.write_bytes(content)
    for structure in result.drawn:
        print(f"{structure.name:<16} {structure.mask.volume_cc:9.1f} cc")
    for warning in result.warnings:
        complain(f"Check: {warning}.")
    print(f"Wrote {output}")


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A series; else a built-in average head."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option("--template", "-t", help="Else head-neck, or failing that body."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="For the results.")
    ] = Path("demo"),
    series: SeriesChoice = None,
) -> None:
    """Push a series through a temporary node to a stand-in planning system, on loopback."""
    from contour_node.cli.demo import run_demo

    run_demo(folder, series, template, output)
