"""Finding out whether a node could do its work, without starting it."""

import os
import shutil
import ssl
from collections.abc import Callable, Iterator
from functools import partial

from contour_node.config.settings import Destination, Settings
from contour_node.errors import ContourNodeError
from contour_node.network.dimse import client
from contour_node.network.dimse.transport import tls_context
from contour_node.pipeline import Pipeline
from contour_node.store.database import open_database


def checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each check's subject, and a function that describes it or raises ContourNodeError."""
    pipeline = Pipeline(settings.models, settings.node.device)
    yield "device", lambda: str(pipeline.engine.device)
    for name in dict.fromkeys(route.keys.template for route in settings.routes):
        yield f"template {name}", partial(_template, settings, pipeline, name)
    if settings.node.tls:
        yield (
            "tls",
            lambda: tls_context(settings, ssl.PROTOCOL_TLS_SERVER).minimum_version.name,
        )
    if settings.node.database:
        yield (
            "database",
            lambda: str(open_database(settings.data_dir, settings.node.database).url),
        )
    yield "disk", partial(_disk, settings)
    for destination in settings.destinations.values():
        yield f"destination {destination.name}", partial(_echo, settings, destination)


def _template(settings: Settings, pipeline: Pipeline, name: str) -> str:
    template = settings.template(name)
    pipeline.load_models(template)
    return ", ".join(entry.name for entry in template.sent)


def _disk(settings: Settings) -> str:
    folder = next(
        path
        for path in (settings.data_dir, *settings.data_dir.parents)
        if path.exists()
    )
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ContourNodeError(f"{folder} is not a folder that this user can write to")
    free_gb = shutil.disk_usage(folder).free / 1e9
    if free_gb < settings.node.min_free_gb:
        raise ContourNodeError(
            f"{free_gb:.1f} GB free in {folder}, which is below min_free_gb"
        )
    return f"{free_gb:.0f} GB free for {settings.data_dir}"


def _echo(settings: Settings, destination: Destination) -> str:
    address = destination.keys.address
    try:
        client.echo(client.Caller.of(settings), destination.keys)
    except client.PeerError as error:
        raise ContourNodeError(f"{address}: {error}") from error
    return f"{address} answers C-ECHO"
