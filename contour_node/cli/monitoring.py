"""Commands that watch over a node in clinical use."""

import json
import math
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from contour_node.cli.alerts import print_alerts
from contour_node.cli.options import AsJson, Config, complain, print_fields, print_rows
from contour_node.cli.queue import NeverStartedError, existing_store
from contour_node.errors import ContourNodeError
from contour_node.memory import keep_freed_memory


def status(config: Config, as_json: AsJson = False) -> None:
    """Show roles and their devices, the queue, the disk, destinations, routes and alerts."""
    from contour_node.config.commissioning import commissioning_status
    from contour_node.config.settings import load_settings
    from contour_node.service.conditions import disk_condition
    from contour_node.store.status import read_status

    settings = load_settings(config)
    templates = {
        route.name: settings.template(route.keys.template) for route in settings.routes
    }
    routes = [
        {
            "route": route,
            "template": own.name,
            "commissioning": commissioning_status(own, settings),
        }
        for route, own in templates.items()
    ]
    try:
        store = existing_store(config)
        now = read_status(store, settings)
    except NeverStartedError as error:
        complain(error)
        now = None
    if as_json:
        print(json.dumps((asdict(now) if now else {}) | {"routes": routes}))
        return
    if now:
        roles = [
            f"{name} on {device}" if device else name
            for name, device in now.roles.items()
        ]
        jobs = [f"{count} {state}" for state, count in now.jobs.items() if count]
        print_fields(
            {
                "running": roles,
                "NOT RUNNING": now.missing_roles,
                "jobs": jobs or "none",
                "disk": f"{now.free_gb:.0f} GB free",
                "ALERT": list(disk_condition(store, settings).values()),
            }
        )
        print()
        print_rows(
            list(map(asdict, now.destinations)),
            ("name", "address", "waiting", "problem"),
            False,
        )
        print()
    print_rows(routes, ("route", "template", "commissioning"), as_json=False)
    if now and now.open_alerts:
        print()
        print_alerts(now)


def report(
    config: Config,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="HTML with charts.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how planners have edited the contours, by structure, model and scanner."""
    from contour_node.qa.drift import VERDICTS, monitoring_report
    from contour_node.qa.reviews import charts_and_alerts

    with existing_store(config).reading() as session:
        charts, alerts = charts_and_alerts(session)
    if output:
        output.write_text(monitoring_report(charts, alerts), "utf-8")
    print_rows(
        [chart.row() for chart in charts],
        ("structure", "model", "scanner", *VERDICTS, "mean_dice"),
        as_json,
    )
    for alert in alerts:
        complain(alert)


def phantom(
    config: Config,
    calling_ae: Annotated[
        str, typer.Option(help="A source on this machine.")
    ] = "CONTOUR_QA",
) -> None:
    """Send a phantom in four positions through the running node, and say what should arrive."""
    from contour_node.config.settings import load_settings
    from contour_node.qa.phantom import send_phantoms
    from contour_node.qa.synthetic import PHANTOM

    patients = send_phantoms(load_settings(config, to_serve=True), calling_ae)
    print(
        f"Sent {', '.join(patients)}. In the planning system, each must show (DICOM x, y, z):"
    )
    rows = [
        {
            "structure": name,
            "volume_cc": math.prod(block.sides_mm) / 1000,
            "centre_mm": block.centre_lps,
        }
        for name, block in PHANTOM.items()
    ]
    print_rows(rows, rows[0], as_json=False)
    print(
        "Marker_L is at the patient's left, front and top; Marker_R at the right, back and bottom."
    )


def constancy(
    config: Config,
    accept: Annotated[
        bool, typer.Option("--accept", help="Make this result the baseline.")
    ] = False,
) -> None:
    """Contour the demo head now, and compare it with this machine's baseline."""
    from contour_node.cli.options import operator
    from contour_node.config.settings import load_settings
    from contour_node.pipeline import Pipeline
    from contour_node.qa.constancy import check_constancy

    settings, owner = load_settings(config), f"{operator()}@{socket.gethostname()}"
    keep_freed_memory()
    pipeline = Pipeline(settings.models, settings.node.device)
    if problem := check_constancy(
        settings, existing_store(config), pipeline, owner, accept
    ):
        raise ContourNodeError(problem)
    print("The demo head's contours equal the baseline.")
