"""Options and output that several commands share."""

import getpass
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

Item = TypeVar("Item")
_CONFIG = typer.Option("--config", "-c", metavar="FILE", help="The node's INI file.")
Config = Annotated[Path, _CONFIG]
OptionalConfig = Annotated[Path | None, _CONFIG]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def printable(text: object) -> str:
    """Text from DICOM must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def required(config: Path | None) -> Path:
    """For a command with subcommands, each of which takes its own -c."""
    if config is None:
        raise typer.BadParameter("this option is needed", param_hint="--config")
    return config


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes what is being done and the share of it that is."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:
        task_for = cache(partial(bars.add_task, total=1))
        yield lambda what, share: bars.update(task_for(what), completed=share)


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bars() as report:
        for done, item in enumerate(items):
            report(description, done / len(items))
            yield item


def print_fields(fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        if value:
            print(
                f"{key:<15} {printable(', '.join(value) if isinstance(value, list) else value)}"
            )


def operator() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def complain(message: object) -> None:
    print("\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def print_rows(
    rows: Sequence[dict[str, Any]], columns: Iterable[str], as_json: bool
) -> None:
    if as_json:
        # JSON has no infinity.
        print(
            json.dumps(
                [
                    {k: None if v == math.inf else v for k, v in row.items()}
                    for row in rows
                ]
            )
        )
        return
    headings = list(columns)
    table = [[heading.upper() for heading in headings]]
    table += [[_cell(row.get(heading)) for heading in headings] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _cell(value: Any) -> str:
    return (
        "-"
        if value is None
        else f"{value:.3f}"
        if isinstance(value, float)
        else printable(value)
    )
