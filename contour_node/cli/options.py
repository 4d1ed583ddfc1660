"""The options that several commands share."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

MAX_ID = 2**31 - 1  # the largest number of a job or an alert that the database holds

_CONFIG = typer.Option("--config", "-c", metavar="FILE", help="The node's INI file.")
Config = Annotated[Path, _CONFIG]
OptionalConfig = Annotated[Path | None, _CONFIG]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def required(config: Path | None) -> Path:
    """Demand the -c of a command that has subcommands.

    Typer cannot demand it, since each subcommand takes a -c of its own instead.
    """
    if config is None:
        raise typer.BadParameter("this option is needed", param_hint="--config")
    return config


def operator() -> str:
    """The login name of the person who gave the command, even under sudo."""
    return os.environ.get("SUDO_USER") or getpass.getuser()
