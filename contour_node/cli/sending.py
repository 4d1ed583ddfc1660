"""Commands that bring series to a node, or say what it would do with them."""

import re
from pathlib import Path
from typing import Annotated

import typer

from contour_node.cli.contouring import SeriesChoice
from contour_node.cli.options import AsJson, Config, print_rows, with_progress
from contour_node.errors import ContourNodeError


def _title(text: str | None) -> str | None:
    from contour_node.config.values import checked_ae_title

    try:
        return text and checked_ae_title(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Searched at every depth.")]
CalledAe = Annotated[
    str | None, typer.Option(callback=_title, help="Else the node's own title.")
]
CallingAe = Annotated[
    str | None,
    typer.Option(callback=_title, help="Else that of a source on this machine."),
]


def explain(
    folder: Folder,
    config: Config,
    called_ae: CalledAe = None,
    calling_ae: CallingAe = None,
    as_json: AsJson = False,
) -> None:
    """Say which route each series would take, and why each earlier one would not."""
    from contour_node.config.routing import Candidate, choose_route
    from contour_node.config.settings import load_settings
    from contour_node.dicom.folder import dicom_files, group_series
    from contour_node.network.dimse.admission import local_title

    settings, rows = load_settings(config), []
    called_ae = called_ae or settings.node.ae_title
    if called_ae.upper() not in settings.called_titles:
        raise ContourNodeError(
            f"The node would refuse {called_ae}: no route has that called_ae."
        )
    for uid, images in group_series(dicom_files(folder)).items():
        image = next(each for each in images if not each.is_localizer)
        series = Candidate(called_ae, calling_ae or local_title(settings), image)
        chosen = choose_route(settings.routes, series)
        for route in settings.routes:
            taken = (
                f"taken: {route.keys.template} to {', '.join(route.keys.destinations)}"
            )
            rows.append(
                {
                    "series_uid": uid,
                    "route": route.name,
                    "verdict": route.objection(series) or taken,
                }
            )
            if route is chosen:
                break
        else:
            rows.append({"series_uid": uid, "route": "", "verdict": "ignored"})
    print_rows(rows, ("series_uid", "route", "verdict"), as_json)


def send(
    folder: Folder,
    config: Config,
    called_ae: CalledAe = None,
    calling_ae: CallingAe = None,
    series: SeriesChoice = None,
) -> None:
    """Push a folder's CT and MR series to the running node."""
    from contour_node.config.settings import load_settings
    from contour_node.dicom.folder import (
        Listing,
        choose_series,
        dicom_files,
        group_series,
    )
    from contour_node.network.dimse import client
    from contour_node.network.dimse.admission import local_title

    settings = load_settings(config)
    found = (
        [choose_series(Listing.at(folder), series)]
        if series
        else list(group_series(dicom_files(folder)).values())
    )
    if not found:
        raise ContourNodeError(f"{folder} holds no CT or MR series.")
    caller = client.Caller(calling_ae or local_title(settings), settings)
    node = client.own_address(settings, called_ae or settings.node.ae_title)
    for images in with_progress(found, "Sending"):
        client.push(caller, node, [image.path for image in images])
    print(
        f"Sent {sum(map(len, found))} images of {len(found)} series to {node.address}"
    )


def pull(
    source: Annotated[
        str, typer.Argument(help="The name of a [source] with a query_port.")
    ],
    config: Config,
    patient: Annotated[str, typer.Option(metavar="ID")] = "",
    dates: Annotated[
        str, typer.Option(help="20270101, or a range: 20270101-20270131.")
    ] = "",
    called_ae: CalledAe = None,
    list_only: Annotated[
        bool, typer.Option("--list-only", help="Fetch nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Have a PACS send past studies to the running node."""
    from contour_node.config.settings import load_settings
    from contour_node.network.dimse import client, pulling
    from contour_node.network.dimse.counting import query_address

    if not (patient or dates) or not re.fullmatch(r"(\d{8})?(-(\d{8})?)?", dates):
        raise typer.BadParameter("give --patient, or --dates such as 20270101-20270131")
    settings = load_settings(config)
    keys = settings.sources.get(source.lower())
    if not (keys and keys.query_port) or "/" in keys.host[0]:
        raise ContourNodeError(
            f"[source:{source}] must have a query_port, and a single host first."
        )
    caller, archive = (
        client.Caller.of(settings),
        query_address(settings, keys, keys.host[0]),
    )
    studies = pulling.find_studies(caller, archive, PatientID=patient, StudyDate=dates)
    for study in with_progress([] if list_only else studies, "Fetching"):
        study["sent"] = pulling.move_study(
            caller, archive, study["study_uid"], called_ae or caller.ae_title
        )
    print_rows(
        studies, ("patient_id", "date", "description", "study_uid", "sent"), as_json
    )
