"""The whole path on one machine: scanner, node and planning system, over real DICOM."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from contour_node.config.sections import PeerKeys
from contour_node.config.settings import load_settings
from contour_node.errors import ContourNodeError
from contour_node.imaging.export import write_series
from contour_node.imaging.folder import choose_series
from contour_node.imaging.series import assemble_series
from contour_node.imaging.synthetic import average_head
from contour_node.node import client
from contour_node.node.stand_in import LOOPBACK, StandIn, free_port
from contour_node.rt.overlay import save_overlay
from contour_node.store.audit import parse_line
from contour_node.store.audit_file import LOG_FILE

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
[route:demo]
template = {template}
destinations = tps
"""


def run_demo(folder: Path | None, series: str | None, template: str, output: Path) -> None:
    template = load_settings(None).template(template).name
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        if folder is None:
            folder = scratch / "head"
            write_series(average_head(), folder, PatientName="Average^Head", PatientID="DEMO")
        images = choose_series(folder, series)
        tps = StandIn()
        stack.callback(tps.close)
        node = PeerKeys.model_validate(
            {"ae_title": "CONTOUR", "host": LOOPBACK, "port": free_port()}
        )
        config = scratch / "node.ini"
        config.write_text(
            _INI.format(
                port=node.port,
                scanner=_SCANNER,
                host=LOOPBACK,
                tps_port=tps.port,
                template=template,
            )
        )
        (scratch / "var").mkdir()
        (scratch / "var" / "models").symlink_to(load_settings(None).models.site_folder)
        command = [sys.executable, "-m", "contour_node", "serve", "-c", str(config)]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.terminate)
        _wait(process, lambda: _answers(node))
        print(f"Pushing {len(images)} images to {node.address}", flush=True)
        client.push(client.Caller(_SCANNER), node, [image.path for image in images])
        _follow_audit(process, scratch / "var" / LOG_FILE)
        output.mkdir(parents=True, exist_ok=True)
        (output / "rtstruct.dcm").write_bytes(tps.received[0])
        save_overlay(assemble_series(images).volume, tps.received[0], output / "overlay.png")
    print(f"The planning system received {output / 'rtstruct.dcm'}; see {output / 'overlay.png'}")


def _answers(node: PeerKeys) -> bool:
    try:
        client.echo(client.Caller(_SCANNER), node)
    except client.PeerError:
        return False
    return True


def _wait(process: "subprocess.Popen[bytes]", is_done: Callable[[], bool]) -> None:
    while not is_done():
        if process.poll() is not None:
            raise ContourNodeError("The node stopped.")
        time.sleep(0.1)


def _follow_audit(process: "subprocess.Popen[bytes]", log: Path) -> None:
    _wait(process, log.exists)
    with log.open() as lines:

        def is_delivered() -> bool:
            for line in lines.readlines():
                event = parse_line(line)
                if "job" in event:
                    print(line, end="", flush=True)
                if event["event"] in ("held", "failed", "ignored"):
                    raise ContourNodeError(f"The series was {event['event']}: {event['reason']}")
                if event["event"] == "delivered":
                    return True
            return False

        _wait(process, is_delivered)
