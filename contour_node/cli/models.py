"""Commands that look after a site's models."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Literal

import typer

from contour_node.cli.options import AsJson, OptionalConfig
from contour_node.cli.output import print_fields, print_rows
from contour_node.core.modality import Modality
from contour_node.errors import ContourNodeError

_MODEL_COLUMNS = ("name", "state", "modality", "labels", "licence")

ModelName = Annotated[str, typer.Argument(help="The name of the model.")]

app = typer.Typer(no_args_is_help=True, help="List, install, import and remove models.")


@app.command("list")
def list_models(config: OptionalConfig = None, as_json: AsJson = False) -> None:
    """List the models that are installed, and those that can be installed."""
    from contour_node.config.loading import load_settings
    from contour_node.models.catalogue import catalogue

    models = load_settings(config).models
    names = _without_repeats([*models.folders(), *catalogue()])
    rows = [models.describe(name) for name in names]
    if not as_json:
        # A table has room only for the number of labels.
        for row in rows:
            row["labels"] = len(row["labels"])
    print_rows(rows, _MODEL_COLUMNS, as_json)


@app.command()
def show(
    name: ModelName,
    config: OptionalConfig = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's labels, source, digests, licence and citation."""
    from contour_node.config.loading import load_settings

    models = load_settings(config).models
    description = models.describe(name.lower())
    if as_json:
        print(json.dumps(description))
    else:
        print_fields(description)


@app.command()
def install(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="The models to install. `contour-node models list` shows their names.",
        ),
    ],
    config: OptionalConfig = None,
    archive: Annotated[
        Path | None,
        typer.Option(
            "--zip",
            help="Do not download, but use the publisher's zip file, or a folder of "
            "such files.",
        ),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Download the zip files from this address, not from the publisher.",
        ),
    ] = None,
) -> None:
    """Download and install published models, with any others that they need."""
    from contour_node.config.loading import load_settings
    from contour_node.models import installing
    from contour_node.models.catalogue import catalogue

    models = load_settings(config).models
    for name in _models_to_install(names, archive):
        if name in models.folders():
            print(f"{name} is installed already.")
            continue
        published = catalogue()[name]
        source = _zip_source(
            zip_name=installing.file_name(published),
            publisher_url=published.url,
            archive=archive,
            mirror=mirror,
        )
        installing.install(models, name, published, source)
        print_fields(models.describe(name))


def _models_to_install(names: list[str], archive: Path | None) -> list[str]:
    """The models that these names stand for, and the models that find their regions."""
    from contour_node.models.catalogue import catalogue

    wanted = []
    for name in names:
        wanted += _catalogue_members(name)

    if archive and not archive.is_dir():
        # One zip file holds one model, and so not the one that finds its region.
        if len(wanted) > 1:
            raise ContourNodeError(
                f"{', '.join(wanted)} each have a zip file: give their folder."
            )
        return wanted

    region_models = []
    for name in wanted:
        region = catalogue()[name].region
        if region:
            region_models.append(region.model)
    return _without_repeats(wanted + region_models)


def _catalogue_members(name: str) -> list[str]:
    """The published models that a name stands for. An unknown name is refused."""
    from contour_node.config.ini import suggest
    from contour_node.models.catalogue import catalogue, members

    model_names = members(name.lower())
    if not model_names:
        hint = suggest(name, catalogue())
        raise ContourNodeError(f"The catalogue has no {name}; {hint}")
    return model_names


def _zip_source(
    zip_name: str,
    publisher_url: str,
    archive: Path | None,
    mirror: str | None,
) -> Path | str:
    """The path of a model's zip file, or else the URL from which to download it."""
    if archive and archive.is_dir():
        return archive / zip_name
    if archive:
        return archive
    if mirror:
        return f"{mirror.rstrip('/')}/{zip_name}"
    return publisher_url


def _without_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


@app.command("import")
def import_model(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A results folder of nnU-Net v2."),
    ],
    name: Annotated[
        str,
        typer.Option(help="The name for the model. It also works as a template."),
    ],
    profile: Annotated[
        Literal["nnunet", "totalsegmentator", "cads"],
        typer.Option(
            help="The tool for which the model was published. The node then runs the "
            "model as that tool does.",
        ),
    ] = "nnunet",
    orientation: Annotated[
        str | None,
        typer.Option(
            help="The directions of the training images' axes, such as RAS or LPS.",
        ),
    ] = None,
    modality: Annotated[
        Literal["CT", "MR"] | None,
        typer.Option(
            case_sensitive=False,
            help="The modality of the training images, if the folder does not say it.",
        ),
    ] = None,
    config: OptionalConfig = None,
) -> None:
    """Convert and install a model that was trained with nnU-Net."""
    from contour_node.config.loading import load_settings
    from contour_node.models.nnunet.importing import convert, find_results
    from contour_node.models.nnunet.plans import ImportOptions
    from contour_node.models.weights import save_model

    settings = load_settings(config)
    models = settings.models
    name = name.lower()
    model_folder = models.folder_for(name)
    if name in models.folders() or name in settings.templates:
        raise ContourNodeError(
            f"There is a model or template {name} already: choose another name."
        )

    options = ImportOptions(
        name=name,
        profile=profile,
        orientation=orientation,
        modality=Modality(modality) if modality else None,
    )
    manifest, folds = convert(find_results(folder), options)
    save_model(model_folder, manifest, folds)
    print_fields(models.describe(name))


@app.command()
def remove(name: ModelName, config: OptionalConfig = None) -> None:
    """Delete an installed model, unless a route needs it."""
    from contour_node.config.loading import load_settings

    settings = load_settings(config)
    models = settings.models
    name = name.lower()
    folder = models.get(name).folder
    if folder.parent != models.site_folder:
        raise ContourNodeError(f"{name} is bundled with contour-node, so it stays.")

    for route in settings.routes:
        template = settings.find_template(route.keys.template)
        if template is None:
            continue
        if name in models.needed_by(template.model_names):
            raise ContourNodeError(
                f"[route:{route.name}] needs {name}: change the route first."
            )
    shutil.rmtree(folder)
    print(f"Removed {folder}")
