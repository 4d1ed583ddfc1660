"""Commands that look at the queue, or act on it."""

from __future__ import annotations

import json
import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contour_node.cli.options import (
    AsJson,
    Config,
    OptionalConfig,
    operator,
    print_fields,
    print_rows,
    required,
)
from contour_node.errors import ContourNodeError
from contour_node.store.states import State

if TYPE_CHECKING:
    from contour_node.store.store import Store

_TABLE_ROWS = 50

JobId = Annotated[int, typer.Argument(metavar="JOB", min=1, max=2**31 - 1)]
jobs = typer.Typer()


class NeverStartedError(ContourNodeError):
    pass


def existing_store(config: Path) -> Store:
    """Never a new one, which the service's own user might then be unable to open."""
    from contour_node.config.settings import load_settings
    from contour_node.store.store import PRIVATE_UMASK, open_store

    settings = load_settings(config)
    if not (settings.data_dir / "spool").exists():
        raise NeverStartedError(f"No node has run in {settings.data_dir} yet.")
    os.umask(PRIVATE_UMASK)
    return open_store(settings)


@jobs.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    config: OptionalConfig = None,
    state: Annotated[State | None, typer.Option(case_sensitive=False)] = None,
    patient: Annotated[str, typer.Option(metavar="ID")] = "",
    model: Annotated[
        str, typer.Option(help='Those that it drew on: NAME or "NAME v2".')
    ] = "",
    since: Annotated[datetime | None, typer.Option(help="Local time.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=2**31,
            help=f"The newest so many; {_TABLE_ROWS} in an unfiltered table.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs, oldest first."""
    if context.invoked_subcommand:
        return
    from contour_node.store import listing

    limit = limit or (
        None if as_json or state or patient or model or since else _TABLE_ROWS
    )
    wanted = listing.Filter(limit, state or "", patient, model.lower(), since)
    try:
        rows = listing.list_jobs(existing_store(required(config)), wanted)
    except NeverStartedError:
        rows = []
    print_rows(
        rows,
        ("id", "received", "patient_id", "instances", "template", "state", "reason"),
        as_json,
    )


@jobs.command()
def show(job: JobId, config: Config, as_json: AsJson = False) -> None:
    """Tell one job's story."""
    from contour_node.store.audit import format_details
    from contour_node.store.listing import job_story

    story = job_story(existing_store(config), job)
    if as_json:
        print(json.dumps(story))
        return
    structures, timeline, _ = map(story.pop, ("structures", "timeline", "deliveries"))
    print_fields(story)
    for name, each in structures.items():
        print(
            f"  {name:<16} {each['volume_cc']:9.1f} cc  {'; '.join(each['warnings'])}".rstrip()
        )
    for event in timeline:
        print(event.pop("time"), f"{event.pop('event'):<11}", format_details(event))


def resend(job: JobId, config: Config) -> None:
    """Deliver a job's stored result again, under the same UID."""
    from contour_node.workflow import operations

    operations.resend(existing_store(config), job, operator())


def rerun(
    job: JobId,
    config: Config,
    template: Annotated[
        str, typer.Option("--template", "-t", help="Else its own.")
    ] = "",
) -> None:
    """Contour a series again. The new structure set says that it replaces the old."""
    from contour_node.config.settings import load_settings
    from contour_node.workflow import operations

    name = template and load_settings(config).template(template).name
    operations.rerun(existing_store(config), job, name, operator())


def release(job: JobId, config: Config) -> None:
    """Vouch that a held series is whole. Its geometry and contours are still checked."""
    from contour_node.workflow import operations

    operations.release(existing_store(config), job, operator())


def retry(job: JobId, config: Config) -> None:
    """Route and contour a held, failed or ignored series again."""
    from contour_node.workflow import operations

    operations.retry(existing_store(config), job, operator())


def cancel(job: JobId, config: Config) -> None:
    """Give a job up, and delete its images."""
    from contour_node.workflow import operations

    operations.cancel(existing_store(config), job, operator())


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    config: Config,
) -> None:
    """Copy the queue, spool, audit trail and models, while the node runs."""
    from contour_node.store.backup import back_up

    store = existing_store(config)
    back_up(store, target)
    store.record("backed_up", operator=operator(), folder=target.absolute())
