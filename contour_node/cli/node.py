"""Commands that run a node or look at one."""

from importlib import import_module
from typing import Annotated, Literal

import typer

from contour_node.cli.options import Config, complain
from contour_node.errors import REFUSED, ContourNodeError


def serve(
    config: Config,
    role: Annotated[
        Literal["listener", "worker", "sender", "console"] | None,
        typer.Option(help="Run only this role."),
    ] = None,
) -> None:
    """Receive series, contour them and send the results on."""
    from contour_node.config.settings import load_settings
    from contour_node.node.process import run_role
    from contour_node.node.supervisor import supervise

    settings = load_settings(config, to_serve=True)
    if role:
        # By name, so that no role pays for another's imports.
        module = "console.server" if role == "console" else f"node.{role}"
        run_role(settings, role, getattr(import_module(f"contour_node.{module}"), role.title()))
    else:
        supervise(settings, config)


def check(config: Config) -> None:
    """Check the settings, models, device and disk, and C-ECHO each destination."""
    from contour_node.config.settings import load_settings
    from contour_node.node.diagnosis import checks

    settings = load_settings(config, to_serve=True)
    print(f"ok      settings: {config}", flush=True)
    failed = False
    for subject, describe in checks(settings):
        try:
            print(f"ok      {subject}: {describe()}", flush=True)
        except ContourNodeError as error:
            failed = True
            complain(f"FAILED  {subject}: {error}")
    if failed:
        raise typer.Exit(REFUSED)
