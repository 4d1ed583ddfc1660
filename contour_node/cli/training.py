"""The command that trains a model."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from contour_node.cli.options import OptionalConfig, printable
from contour_node.memory import keep_freed_memory


def train(
    data: Annotated[
        Path, typer.Argument(metavar="DIR", help="Series with RTSTRUCTs, or NIfTI.")
    ],
    name: Annotated[str, typer.Option(help="The model's name, also as a template.")],
    config: OptionalConfig = None,
    hours: Annotated[float, typer.Option(min=0, help="About how long to train.")] = 2,
    structure: Annotated[
        list[str] | None,
        typer.Option(help="Repeat for each; else all that are often drawn."),
    ] = None,
    elsewhere: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Scans that hold none of the structures."),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(help="A model whose weights to begin with.")
    ] = None,
    within: Annotated[
        str | None, typer.Option(help="Train a fine pass around what this model finds.")
    ] = None,
    version: Annotated[str, typer.Option(help="Recorded in every RTSTRUCT.")] = "1",
    dimensions: Annotated[
        Literal["3d", "2.5d", "2d"] | None,
        typer.Option(help="Else 3d, or 2.5d for thick slices."),
    ] = None,
    size: Annotated[
        Literal["tiny", "small", "medium", "large"] | None,
        typer.Option(help="Else from --hours."),
    ] = None,
    patch: Annotated[
        tuple[int, int, int] | None,
        typer.Option(metavar="Z Y X", help="Voxels; else from --size."),
    ] = None,
    spacing: Annotated[
        float | None,
        typer.Option(
            min=0.1, max=10, metavar="MM", help="Of the voxels; else from the data."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Else from --hours.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Only say what is there.")
    ] = False,
) -> None:
    """Train a model on contoured scans, and install it. Repeat the command to resume."""
    from contour_node.config.settings import load_settings
    from contour_node.training.card import CARD_FILE
    from contour_node.training.run import Run, train_model
    from contour_node.training.survey import survey

    if not re.fullmatch(r"[A-Za-z0-9.-]{1,10}", version):
        raise typer.BadParameter(
            "use up to 10 letters, digits, points and hyphens", param_hint="--version"
        )
    settings, structures = load_settings(config), structure or []
    if report_only:
        print(
            *map(
                printable,
                survey(data, settings.aliases, structures, elsewhere).report(),
            ),
            sep="\n",
        )
        return
    keep_freed_memory()
    run = Run(
        name=name.lower(),
        version=version,
        dimensions=dimensions,
        patch=patch,
        spacing_mm=spacing,
        within=within,
        data=data,
        structures=structures,
        elsewhere=elsewhere,
        hours=hours,
        steps=steps,
        size=size,
        start_from=start_from,
        seed=seed,
    )
    model = train_model(run, settings, lambda line: print(printable(line), flush=True))
    print((model.folder / CARD_FILE).read_text())
    print(f"Installed in {model.folder}")
