"""The whole path on one machine: scanner, node and planning system, over real DICOM."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO, TypeVar

from contour_node.config.sections import PeerKeys
from contour_node.config.settings import load_settings
from contour_node.dicom.export import write_series
from contour_node.dicom.folder import Listing, choose_series
from contour_node.dicom.instance import Instance
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.series import assemble_series
from contour_node.errors import ContourNodeError
from contour_node.installation import module_command
from contour_node.network.dimse import client
from contour_node.network.dimse.stand_in import LOOPBACK, StandIn, free_port
from contour_node.overlay import save_overlay
from contour_node.qa.synthetic import average_head
from contour_node.store.audit import parse_line
from contour_node.store.audit_file import LOG_FILE

Result = TypeVar("Result")

_SCANNER = "SCANNER"
_INI = """
[node]
port = {port}
quiet_seconds = 1
min_free_gb = 0
[source:scanner]
ae_title = {scanner}
host = {host}
[destination:tps]
ae_title = TPS
host = {host}
port = {tps_port}
non_axial = send
"""
_ROUTE = "[route:{template}]\ncalled_ae = {title}\ntemplate = {template}\ndestinations = tps\n"


def run_demo(
    folder: Path | None, series: str | None, template: str | None, output: Path
) -> None:
    """A series of unknown anatomy that a head model holds is sent again for its outline."""
    images = choose_series(Listing.at(folder), series) if folder else []
    head = "brain-mr" if images and images[0].text("Modality") == "MR" else "head-neck"
    names = [template] if template else [head, "body"] if folder else [head]
    routes = {
        f"CONTOUR{n}": load_settings(None).template(name).name
        for n, name in enumerate(names, 1)
    }
    with TemporaryDirectory() as temporary, closing(StandIn()) as tps:
        scratch = Path(temporary)
        if folder is None:
            folder = scratch / "head"
            write_series(
                average_head(), folder, PatientName="Average^Head", PatientID="DEMO"
            )
            images = choose_series(Listing.at(folder), series)
        with _temporary_node(scratch, tps.port, routes) as (process, port, audit):
            for title, name in routes.items():
                node = PeerKeys(ae_title=title, host=LOOPBACK, port=port, tls=False)
                _wait(process, partial(_answers, node))
                print(
                    f"Pushing {len(images)} images to {node.address} for {name}",
                    flush=True,
                )
                client.push(
                    client.Caller(_SCANNER), node, [image.path for image in images]
                )
                if (ending := _follow(process, audit))["event"] == "delivered":
                    break
            else:
                raise ContourNodeError(
                    f"The series was {ending['event']}: {ending['reason']}"
                )
        output.mkdir(parents=True, exist_ok=True)
        (output / "rtstruct.dcm").write_bytes(tps.received[0])
        rois = read_rois(Instance.read(tps.received[0]).header)
        save_overlay(assemble_series(images).volume, rois, output / "overlay.png")
    print(
        f"The planning system received {output / 'rtstruct.dcm'}; see {output / 'overlay.png'}"
    )


@contextmanager
def _temporary_node(
    folder: Path, tps_port: int, routes: dict[str, str]
) -> Iterator[tuple["subprocess.Popen[bytes]", int, TextIO]]:
    """Its process, its port and its audit log. It has the user's own models too."""
    config, port, data_dir = folder / "node.ini", free_port(), folder / "var"
    text = _INI.format(port=port, scanner=_SCANNER, host=LOOPBACK, tps_port=tps_port)
    config.write_text(
        text + "".join(_ROUTE.format(title=t, template=n) for t, n in routes.items())
    )
    data_dir.mkdir()
    (data_dir / "models").symlink_to(load_settings(None).models.site_folder)
    command = module_command("contour_node", "serve", "-c", str(config))
    with (
        (data_dir / LOG_FILE).open("a+") as audit,
        subprocess.Popen(command) as process,
    ):
        try:
            yield process, port, audit
        finally:
            process.terminate()


def _answers(node: PeerKeys) -> bool:
    try:
        client.echo(client.Caller(_SCANNER), node)
    except client.PeerError:
        return False
    return True


def _wait(process: "subprocess.Popen[bytes]", get: Callable[[], Result]) -> Result:
    while not (result := get()):
        if process.poll() is not None:
            raise ContourNodeError("The node stopped.")
        time.sleep(0.1)
    return result


def _follow(process: "subprocess.Popen[bytes]", audit: TextIO) -> dict[str, str]:
    """Shows a job's lines, and returns its last."""
    while True:
        event = parse_line(line := _wait(process, audit.readline))
        if "job" in event:
            print(line, end="", flush=True)
        if event["event"] in ("delivered", "held", "failed", "ignored"):
            return event
