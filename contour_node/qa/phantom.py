"""Sending a phantom through the running node, to check the whole way to the planning system."""

from pathlib import Path
from tempfile import TemporaryDirectory

from contour_node.config.settings import Settings
from contour_node.dicom.export import write_series
from contour_node.errors import ContourNodeError
from contour_node.network.dimse import client
from contour_node.qa.synthetic import POSITIONS, block_phantom

TEMPLATE = "phantom"


def send_phantoms(settings: Settings, calling_ae: str) -> list[str]:
    """Returns the patient IDs. The images also go to each destination that would not get them."""
    route = next(
        (
            r
            for r in settings.routes
            if r.keys.template == TEMPLATE and r.keys.called_ae
        ),
        None,
    )
    if route is None:
        raise ContourNodeError(
            f"Add a first [route:NAME] with called_ae = CONTOUR_QA, template = {TEMPLATE} and "
            "your destinations, and reload the node."
        )
    node = client.own_address(settings, route.keys.called_ae[0])
    patients = [f"QA-PHANTOM-{position}" for position in POSITIONS]
    for position, patient in zip(POSITIONS, patients, strict=True):
        with TemporaryDirectory() as folder:
            about = {
                "PatientID": patient,
                "PatientName": f"QA^Phantom {position}",
                "PatientPosition": position,
            }
            paths = write_series(block_phantom(position), Path(folder), **about)
            for destination in (
                settings.destinations[name].keys for name in route.keys.destinations
            ):
                if not destination.forward_images:
                    client.push(client.Caller.of(settings), destination, paths)
            client.push(client.Caller(calling_ae, settings), node, paths)
    return patients
