"""Commands that look at the queue and the audit trail, or act on them."""

from __future__ import annotations

import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contour_node.cli.options import AsJson, Config, operator, print_rows
from contour_node.errors import ContourNodeError

if TYPE_CHECKING:
    from contour_node.store.store import Store

_TABLE_ROWS = 50

JobId = Annotated[int, typer.Argument(metavar="JOB", min=1, max=2**31 - 1)]
audit = typer.Typer(no_args_is_help=True, help="Work with the audit trail.")


class _NeverStartedError(ContourNodeError):
    pass


def existing_store(config: Path) -> Store:
    """Never a new one, which the service's own user might then be unable to open."""
    from contour_node.config.settings import load_settings
    from contour_node.store.store import PRIVATE_UMASK, open_store

    settings = load_settings(config)
    if not (settings.data_dir / "spool").exists():
        raise _NeverStartedError(f"No node has run in {settings.data_dir} yet.")
    os.umask(PRIVATE_UMASK)
    return open_store(settings)


def jobs(
    config: Config,
    as_json: AsJson = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"The newest so many; {_TABLE_ROWS} in a table.")
    ] = None,
    model: Annotated[str, typer.Option(help='Only those that it drew on: NAME or "NAME v2".')] = "",
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Local time.")
    ] = None,
) -> None:
    """List the jobs, oldest first."""
    from contour_node.store.listing import list_jobs

    try:
        rows = list_jobs(
            existing_store(config),
            limit or (None if as_json or model or since else _TABLE_ROWS),
            model.lower(),
            since,
        )
    except _NeverStartedError:
        rows = []
    print_rows(
        rows, ("id", "received", "patient_id", "instances", "template", "state", "reason"), as_json
    )


def release(job: JobId, config: Config) -> None:
    """Vouch that a held series is whole. Its geometry and contours are still checked."""
    from contour_node.store import operations

    operations.release(existing_store(config), job, operator())


def retry(job: JobId, config: Config) -> None:
    """Route and contour a held, failed or ignored series again."""
    from contour_node.store import operations

    operations.retry(existing_store(config), job, operator())


def cancel(job: JobId, config: Config) -> None:
    """Give a job up, and delete its images."""
    from contour_node.store import operations

    operations.cancel(existing_store(config), job, operator())


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")], config: Config
) -> None:
    """Copy the queue, spool, audit trail and models, while the node runs."""
    from contour_node.store.backup import back_up

    store = existing_store(config)
    back_up(store, target)
    store.record("backed_up", operator=operator(), folder=target.absolute())


@audit.command()
def verify(config: Config) -> None:
    """Check that no line of the audit log was changed, removed or moved."""
    from contour_node.store.audit_file import verify_audit

    print(f"The chain of {verify_audit(existing_store(config))} lines is whole.")
