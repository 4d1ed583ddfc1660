"""Commands that show and verify the audit trail."""

import json
import time
from datetime import datetime
from typing import Annotated

import typer

from contour_node.cli.node_store import existing_store
from contour_node.cli.options import MAX_ID, Config, OptionalConfig, required

_POLL_SECONDS = 0.3

app = typer.Typer()


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    config: OptionalConfig = None,
    job: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_ID, help="Show only the events of this job."),
    ] = None,
    event: Annotated[
        str,
        typer.Option(help="Show only events of this kind, such as held or delivered."),
    ] = "",
    patient: Annotated[
        str,
        typer.Option(metavar="ID", help="Show only the events of this patient's jobs."),
    ] = "",
    since: Annotated[
        datetime | None,
        typer.Option(help="Show only events since this date or time, in local time."),
    ] = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Keep running, and show each new event."),
    ] = False,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print each event as one line of JSON."),
    ] = False,
) -> None:
    """Show the audit trail, or verify it."""
    if context.invoked_subcommand:
        return
    from contour_node.store.audit import parse_line
    from contour_node.store.audit_file import find_lines

    store = existing_store(required(config))
    last_number = 0
    while True:
        lines_by_number = find_lines(
            store,
            after=last_number,
            job_id=job,
            event=event,
            patient_id=patient,
            since=since,
        )
        for line in lines_by_number.values():
            text = json.dumps(parse_line(line)) if as_json else line
            print(text, flush=follow)

        if lines_by_number:
            last_number = max(lines_by_number)
        elif follow:
            time.sleep(_POLL_SECONDS)
        else:
            return


@app.command()
def verify(config: Config) -> None:
    """Check that no line of the audit log was changed, removed or moved."""
    from contour_node.store.audit_file import verify_audit

    line_count = verify_audit(existing_store(config))
    print(f"The chain of {line_count} lines is whole.")
