"""The command that trains a model."""

from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from contour_node.cli.options import OptionalConfig, print_rows


def train(
    data: Annotated[Path, typer.Argument(metavar="DIR", help="Holds train/ and validation/.")],
    name: Annotated[str, typer.Option(help="The model's name.")],
    config: OptionalConfig = None,
    version: Annotated[str, typer.Option(help="Recorded in every RTSTRUCT.")] = "1",
    steps: Annotated[int, typer.Option(min=1)] = 10_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a model and install it. Repeat the command to resume."""
    from contour_node.config.settings import load_settings
    from contour_node.training.run import Run, train_model

    settings = load_settings(config)
    folder = settings.models.folder_for(name)
    scores = train_model(Run(data, folder, version, steps, seed, settings.node.device))
    rows = [
        {"structure": label, "patients": len(own), "dice": fmean(own) if own else None}
        for label, own in scores.items()
    ]
    print_rows(rows, ("structure", "patients", "dice"), as_json=False)
    print(f"Installed in {folder}")
