"""Commands on the alerts that nobody has been told of."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from contour_node.cli.options import AsJson, Config, operator, print_rows, printable
from contour_node.cli.queue import NeverStartedError, existing_store

if TYPE_CHECKING:
    from contour_node.store.status import Status


def alerts(config: Config, as_json: AsJson = False) -> None:
    """List the open alerts, oldest first."""
    from contour_node.store.alerts import open_alerts

    try:
        found = open_alerts(existing_store(config))
    except NeverStartedError:
        found = []
    print_rows(list(map(asdict, found)), ("id", "raised", "text"), as_json)


def acknowledge(
    config: Config,
    alert_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[ALERT]...", min=1, max=2**31 - 1)
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every open alert.")] = False,
) -> None:
    """Close alerts that you have seen to."""
    from contour_node.store import alerts

    if bool(alert_ids) == every:
        raise typer.BadParameter("give the numbers of the alerts, or --all")
    count = alerts.acknowledge(existing_store(config), alert_ids or None, operator())
    print(f"Alerts acknowledged: {count}.")


def print_alerts(status: Status) -> None:
    for alert in status.alerts:
        print(f"ALERT   {alert.id}, {alert.raised}: {printable(alert.text)}")
    if status.open_alerts:
        print(
            f"Open alerts: {status.open_alerts}. See `contour-node alerts` and `acknowledge`."
        )
