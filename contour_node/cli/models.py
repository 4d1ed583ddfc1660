"""Commands that look after a site's models."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Literal

import typer

from contour_node.cli.options import AsJson, OptionalConfig, print_fields, print_rows
from contour_node.core.modality import Modality
from contour_node.errors import ContourNodeError

app = typer.Typer(no_args_is_help=True, help="List, install, import and remove models.")


@app.command("list")
def list_models(config: OptionalConfig = None, as_json: AsJson = False) -> None:
    """List the models that are here, and those that can be installed."""
    from contour_node.config.settings import load_settings
    from contour_node.models.catalogue import catalogue

    models = load_settings(config).models
    rows = [
        models.describe(name)
        for name in dict.fromkeys([*models.folders(), *catalogue()])
    ]
    if not as_json:
        rows = [row | {"labels": len(row["labels"])} for row in rows]
    print_rows(rows, ("name", "state", "modality", "labels", "licence"), as_json)


@app.command()
def show(name: str, config: OptionalConfig = None, as_json: AsJson = False) -> None:
    """Show a model's labels, source, digests, licence and citation."""
    from contour_node.config.settings import load_settings

    description = load_settings(config).models.describe(name.lower())
    if as_json:
        print(json.dumps(description))
    else:
        print_fields(description)


@app.command()
def install(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    config: OptionalConfig = None,
    archive: Annotated[
        Path | None,
        typer.Option("--zip", help="The publisher's zip file, or a folder of them."),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Download the zip files from here instead."),
    ] = None,
) -> None:
    """Download published models, with any that they need, and install them."""
    from contour_node.config.ini import suggest
    from contour_node.config.settings import load_settings
    from contour_node.models import installing
    from contour_node.models.catalogue import catalogue, members

    models = load_settings(config).models
    if unknown := [name for name in names if not members(name.lower())]:
        raise ContourNodeError(
            f"The catalogue has no {unknown[0]}; {suggest(unknown[0], catalogue())}"
        )
    wanted = [member for name in names for member in members(name.lower())]
    if archive and not archive.is_dir():
        if len(wanted) > 1:
            raise ContourNodeError(
                f"{', '.join(wanted)} each have a zip file: give their folder."
            )
    else:
        wanted += [
            region.model for name in wanted if (region := catalogue()[name].region)
        ]
    for name in dict.fromkeys(wanted):
        entry = catalogue()[name]
        if name in models.folders():
            print(f"{name} is installed already.")
            continue
        source: Path | str = (
            f"{mirror.rstrip('/')}/{installing.file_name(entry)}"
            if mirror
            else entry.url
        )
        if archive:
            source = (
                archive / installing.file_name(entry) if archive.is_dir() else archive
            )
        installing.install(models, name, entry, source)
        print_fields(models.describe(name))


@app.command("import")
def import_model(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="An nnU-Net v2 results folder.")
    ],
    name: Annotated[str, typer.Option(help="Its name here, also as a template.")],
    profile: Annotated[
        Literal["nnunet", "totalsegmentator", "cads"],
        typer.Option(help="The tool to imitate."),
    ] = "nnunet",
    orientation: Annotated[
        str | None,
        typer.Option(help="The axes of the training images, such as RAS or LPS."),
    ] = None,
    modality: Annotated[
        Literal["CT", "MR"] | None,
        typer.Option(case_sensitive=False, help="If the plans do not say."),
    ] = None,
    config: OptionalConfig = None,
) -> None:
    """Convert and install a model that was trained with nnU-Net."""
    from contour_node.config.settings import load_settings
    from contour_node.models.nnunet.importing import convert, find_results
    from contour_node.models.nnunet.plans import ImportOptions
    from contour_node.models.weights import save_model

    settings, name = load_settings(config), name.lower()
    target = settings.models.folder_for(name)
    if name in settings.models.folders() or name in settings.templates:
        raise ContourNodeError(
            f"There is a model or template {name} already: choose another name."
        )
    options = ImportOptions(
        name, profile, orientation, Modality(modality) if modality else None
    )
    save_model(target, *convert(find_results(folder), options))
    print_fields(settings.models.describe(name))


@app.command()
def remove(name: str, config: OptionalConfig = None) -> None:
    """Delete an installed model, unless a route needs it."""
    from contour_node.config.settings import load_settings

    settings, name = load_settings(config), name.lower()
    folder = settings.models.get(name).folder
    if folder.parent != settings.models.site_folder:
        raise ContourNodeError(f"{name} is bundled with contour-node, so it stays.")
    for route in settings.routes:
        template = settings.find_template(route.keys.template)
        if template is not None and name in settings.models.needed_by(
            template.model_names
        ):
            raise ContourNodeError(
                f"[route:{route.name}] needs {name}: change the route first."
            )
    shutil.rmtree(folder)
    print(f"Removed {folder}")
