"""Commands on the audit trail."""

import json
import time
from datetime import datetime
from typing import Annotated

import typer

from contour_node.cli.options import Config, OptionalConfig, required
from contour_node.cli.queue import existing_store

app = typer.Typer()


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    config: OptionalConfig = None,
    job: Annotated[int | None, typer.Option(min=1, max=2**31 - 1)] = None,
    event: Annotated[str, typer.Option(help="Such as held or delivered.")] = "",
    patient: Annotated[str, typer.Option(metavar="ID")] = "",
    since: Annotated[datetime | None, typer.Option(help="Local time.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for more.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="A JSON object on each line.")
    ] = False,
) -> None:
    """Show the audit trail, or verify it."""
    if context.invoked_subcommand:
        return
    from contour_node.store.audit import parse_line
    from contour_node.store.audit_file import find_lines

    store, number = existing_store(required(config)), 0
    while True:
        lines = find_lines(store, number, job, event, patient, since)
        for line in lines.values():
            print(json.dumps(parse_line(line)) if as_json else line, flush=follow)
        number = max(lines, default=number)
        if not lines:
            if not follow:
                return
            time.sleep(0.3)


@app.command()
def verify(config: Config) -> None:
    """Check that no line of the audit log was changed, removed or moved."""
    from contour_node.store.audit_file import verify_audit

    print(f"The chain of {verify_audit(existing_store(config))} lines is whole.")
