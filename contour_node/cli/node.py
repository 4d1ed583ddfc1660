"""Commands that run a node or look at one."""

import json
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Literal

import typer

from contour_node.cli.alerts import print_alerts
from contour_node.cli.options import Config, complain
from contour_node.cli.queue import existing_store
from contour_node.errors import REFUSED, ContourNodeError
from contour_node.memory import keep_freed_memory


def serve(
    config: Config,
    role: Annotated[
        Literal["listener", "worker", "sender", "console"] | None,
        typer.Option(help="Run only this role."),
    ] = None,
    settings_on_stdin: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Receive series, contour them and send the results on."""
    from contour_node.config.settings import load_settings
    from contour_node.service.process import run_role
    from contour_node.service.supervisor import supervise

    if role is None:
        supervise(load_settings(config, to_serve=True), config)
        return
    if role == "worker":
        keep_freed_memory()
    given = None
    if settings_on_stdin:
        given = load_settings(config, to_serve=True, texts=json.load(sys.stdin))
    # By name, so that no role pays for another's imports.
    module = "console.server" if role == "console" else f"service.{role}"
    run_role(
        config,
        role,
        getattr(import_module(f"contour_node.{module}"), role.title()),
        given,
    )


def check(config: Config) -> None:
    """Check the settings, models, device and disk, and C-ECHO each destination."""
    from contour_node.config.settings import load_settings
    from contour_node.service.diagnosis import checks
    from contour_node.store.status import read_status

    settings = load_settings(config, to_serve=True)
    print(f"ok      settings: {config}", flush=True)
    failed = False
    for subject, describe in checks(settings):
        try:
            print(f"ok      {subject}: {describe()}", flush=True)
        except ContourNodeError as error:
            failed = True
            complain(f"FAILED  {subject}: {error}")
    with suppress(
        ContourNodeError
    ):  # no node has run yet, or the database has failed above
        print_alerts(read_status(existing_store(config), settings))
    if failed:
        raise typer.Exit(REFUSED)
