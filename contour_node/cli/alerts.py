"""Commands that list and close open alerts, which are those that nobody was told of."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from contour_node.cli.node_store import NeverStartedError, existing_store
from contour_node.cli.options import MAX_ID, AsJson, Config, operator
from contour_node.cli.output import print_rows, printable

if TYPE_CHECKING:
    from contour_node.store.status import Status

_ALERT_COLUMNS = ("id", "raised", "text")


def alerts(config: Config, as_json: AsJson = False) -> None:
    """List the open alerts, oldest first."""
    from contour_node.store.alerts import open_alerts

    try:
        store = existing_store(config)
        rows = [asdict(alert) for alert in open_alerts(store)]
    except NeverStartedError:
        rows = []
    print_rows(rows, _ALERT_COLUMNS, as_json)


def acknowledge(
    config: Config,
    alert_ids: Annotated[
        list[int] | None,
        typer.Argument(
            metavar="[ALERT]...",
            min=1,
            max=MAX_ID,
            help="The numbers of the alerts, as `contour-node alerts` lists them.",
        ),
    ] = None,
    close_all: Annotated[
        bool,
        typer.Option("--all", help="Close every open alert."),
    ] = False,
) -> None:
    """Close alerts that you have dealt with."""
    from contour_node.store import alerts

    has_ids = bool(alert_ids)
    if has_ids == close_all:  # both were given, or neither
        raise typer.BadParameter("give the numbers of the alerts, or --all")
    if close_all:
        alert_ids = None
    store = existing_store(config)
    count = alerts.acknowledge(store, alert_ids, operator())
    print(f"Alerts acknowledged: {count}.")


def print_alerts(status: Status) -> None:
    """Print the newest open alerts, and how many there are in all."""
    for alert in status.alerts:
        text = printable(alert.text)
        print(f"ALERT   {alert.id}, {alert.raised}: {text}")
    if status.open_alerts:
        print(
            f"Open alerts: {status.open_alerts}. "
            "See `contour-node alerts` and `acknowledge`."
        )
