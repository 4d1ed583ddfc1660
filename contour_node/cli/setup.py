"""Commands that set a site up."""

import re
from pathlib import Path
from typing import Annotated

import typer

from contour_node.cli.options import Config, operator
from contour_node.errors import ContourNodeError
from contour_node.installation import BUNDLED

user = typer.Typer(no_args_is_help=True, help="Say who may log in to the console.")


def init(
    file: Annotated[Path, typer.Argument()] = Path("contour-node.ini"),
    source: Annotated[
        str, typer.Option(metavar="AE@HOST", help="The scanner.")
    ] = "CTSIM@127.0.0.1",
    destination: Annotated[
        str, typer.Option(metavar="AE@HOST:PORT", help="The planning system.")
    ] = "TPS@127.0.0.1:11113",
    data_dir: Annotated[Path, typer.Option(help="Relative to the file.")] = Path("var"),
) -> None:
    """Write a commented INI file to start from."""
    from contour_node.config.consistency import is_loopback
    from contour_node.config.settings import load_settings

    scanner, tps = (
        re.fullmatch(r"(.+)@(.+)", source),
        re.fullmatch(r"(.+)@(.+):(\d+)", destination),
    )
    if not (scanner and tps):
        raise typer.BadParameter(
            "write --source AE@HOST and --destination AE@HOST:PORT"
        )
    if file.exists():
        raise ContourNodeError(f"{file} exists already.")
    text = (BUNDLED / "etc" / "contour-node.ini").read_text()
    for old, new in {
        "../var": str(data_dir),
        "bind = 127.0.0.1": "bind = 127.0.0.1"
        if is_loopback(scanner[2])
        else "bind = 0.0.0.0  ",
        "CTSIM\nhost = 127.0.0.1": scanner.expand(r"\1\nhost = \2"),
        "TPS\nhost = 127.0.0.1\nport = 11113": tps.expand(r"\1\nhost = \2\nport = \3"),
    }.items():
        text = text.replace(old, new)
    file.write_text(text)
    try:
        load_settings(file, to_serve=True)
    except ContourNodeError:
        file.unlink()
        raise
    print(f"Wrote {file}. Edit it, and then run: contour-node check -c {file}")


@user.command()
def add(name: str, config: Config) -> None:
    """Add a user, or give one a new password."""
    from contour_node.cli.queue import existing_store
    from contour_node.console.users import Users

    store = existing_store(config)
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    Users(store.data_dir).set_password(name, password)
    store.record("user_added", user=name, operator=operator())


@user.command()
def remove(name: str, config: Config) -> None:
    """Remove a user, who is logged out at once."""
    from contour_node.cli.queue import existing_store
    from contour_node.console.users import Users

    store = existing_store(config)
    Users(store.data_dir).remove(name)
    store.record("user_removed", user=name, operator=operator())
