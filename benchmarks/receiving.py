"""DCMTK's storescu into the node, which syncs every image, and into pynetdicom's storescp."""

import os
import shutil
import subprocess
import sys
import time
from datetime import datetime
from statistics import median

from benchmarks.harness import SCRATCH, scans
from contour_node.dicom.export import write_series
from contour_node.network.dimse.stand_in import StandIn, free_port
from tests.support.nodes import RunningNode, answers, wait_for
from tests.support.tools import run_tool

RUNS = 7


def images_per_second(port, paths):
    os.sync()
    started = time.perf_counter()
    run_tool("storescu", "-aet", "CTSIM", "-aec", "CONTOUR", "127.0.0.1", port, *paths)
    return len(paths) / (time.perf_counter() - started)


def spread(values):
    return f"{median(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def main():
    folder, peer_port, tps = SCRATCH / "receiving", free_port(), StandIn()
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "peer").mkdir(parents=True)
    volume = scans.series("pelvis-raystation").volume
    command = [
        sys.executable,
        "-m",
        "pynetdicom",
        "storescp",
        str(peer_port),
        "-ba",
        "127.0.0.1",
        "-od",
        folder / "peer",
    ]
    ours, theirs = [], []
    with (
        subprocess.Popen(command) as storescp,
        RunningNode(folder, tps.port, quiet=3) as node,
    ):
        try:
            wait_for(lambda: answers(peer_port) and len(node.events("started")) == 3)
            for run in range(RUNS):
                for old in (
                    *folder.glob("peer/*"),
                    *folder.glob("var/spool/*/*/images/*"),
                ):
                    old.unlink()
                paths = write_series(volume, folder / "series")
                theirs.append(images_per_second(peer_port, paths))
                ours.append(images_per_second(node.port, paths))
                wait_for(lambda run=run: len(tps.received) > run)
            wait_for(lambda: len(node.events("delivered")) == RUNS)
        finally:
            storescp.terminate()
            tps.close()
    print(
        f"Images a second: {spread(ours)}; pynetdicom's storescp: {spread(theirs)}; "
        f"{median(ours) / median(theirs):.1f} times as fast"
    )
    received, contoured, delivered = (
        [
            datetime.fromisoformat(event["time"]).timestamp()
            for event in node.events(name)
        ]
        for name in ("received", "contoured", "delivered")
    )
    late = max(
        d - max(r + 3, c)
        for r, c, d in zip(received, contoured, delivered, strict=True)
    )
    print(
        f"Delivered at most {late:.2f} s after both the quiet period and the contouring had ended"
    )
