"""The commands that work on many patients or a long history, at a usual size and ten times it."""

from dataclasses import replace

import numpy as np
from sqlalchemy import insert

from benchmarks.corners import timed
from benchmarks.harness import OURS, ask_peer, measure, print_scaling, scans
from benchmarks.total_segmentator import fast_model
from contour_node.core.geometry import Geometry
from contour_node.dicom.export import write_series
from contour_node.network.dimse.stand_in import StandIn, free_port
from contour_node.store.audit_file import export_audit
from contour_node.store.schema import AuditEvent, Review
from contour_node.store.store import Store
from tests.support.history import add_past_jobs
from tests.support.nodes import RunningNode, wait_for
from tests.support.phantoms import as_series, ball, export, grid, phantom, save_rtstruct
from tests.support.servers import orthanc


def with_patients(folder, scale):
    config, data = ("-c", RunningNode(folder, 1).config), folder / "patients"
    volume = phantom(grid((60, 128, 128), (3, 2, 2)))
    masks = {
        "Body": ball(volume.geometry, 0, (80, 58, 400)),
        "Rectum": ball(volume.geometry, 0, 15),
    }
    for number in range(3 * scale):
        export(data / str(number), volume, masks, PatientID=str(number))
    report = ("-t", "body", "-o", folder / "report.html")
    yield (
        "`explain`; 3 and 30 patients of 60 small slices",
        measure(*OURS, "explain", data, *config),
    )
    yield "`commission` on them", measure(*OURS, "commission", data, *report, *config)
    brief = ("--name", "brief", "--size", "tiny", "--steps", 1)
    yield (
        "`train` on them, less the steps",
        measure(*OURS, "train", data, *brief, *config),
    )


def with_history(folder, scale):
    node = RunningNode(folder, 1)
    store, random = Store(node.data_dir), np.random.default_rng(0)
    add_past_jobs(store, 250 * scale)
    about = {"model": "model", "scanner": "scanner", "verdict": "edited"}
    reviews = [
        about
        | {"job_id": 10**6 + n // 8, "structure": f"S{n % 8}", "dice": random.random()}
        for n in range(2000 * scale)
    ]
    with store.engine.begin() as connection:
        connection.execute(insert(Review), reviews)
        connection.execute(
            insert(AuditEvent),
            [{"at": 0, "event": "started", "details": ""}] * 10_000 * scale,
        )
    while export_audit(store):
        pass
    yield (
        "`report`; 2,000 and 20,000 reviews",
        measure(*OURS, "report", "-o", folder / "r.html", "-c", node.config),
    )
    yield (
        "`audit verify`; 10,000 and 100,000 lines",
        measure(*OURS, "audit", "verify", "-c", node.config),
    )


def with_a_thorax(folder, scale):
    thorax = scans.series("thorax-xio").volume
    values = thorax.values_zyx.repeat(scale, axis=0)
    write_series(
        replace(
            thorax,
            values_zyx=values,
            geometry=Geometry.regular(values.shape, (3 / scale, 1, 1)),
        ),
        folder,
    )
    yield (
        "`contour`, lungs and bone; 111 and 1,110 slices",
        measure(*OURS, "contour", folder, "-t", "lungs-bone", "-o", folder / "o.dcm"),
    )


def with_many_structures(folder, scale):
    series = as_series(phantom(grid((60, 128, 128), (3, 2, 2))), folder / "ct")
    names, files = [f"S{n}" for n in range(15 * scale)], []
    for observer in range(3):
        masks = dict.fromkeys(names, ball(series.geometry, (2 * observer, 0, 0), 20))
        files.append(save_rtstruct(folder / f"{observer}.dcm", series, masks))
    yield (
        "`observers`, three; 15 and 150 structures",
        measure(*OURS, "observers", *files),
    )
    lines = [f"structure.{name} = image:Bone" for name in names]
    route = [
        "[route:many]",
        "template = many",
        "destinations = tps",
        "[template:many]",
        *lines,
    ]
    pacs_port, tps = free_port(), StandIn()
    route += [
        "[source:pacs]",
        "ae_title=ORTHANC",
        "host=127.0.0.1",
        f"query_port={pacs_port}",
    ]
    with (
        RunningNode(
            folder, tps.port, quiet=0, sections="\n".join(route), tps="seg = yes"
        ) as node,
        orthanc(folder / "orthanc", pacs_port, node.port) as post,
    ):
        wait_for(lambda: len(node.events("started")) == 3)
        worker = node.roles()["worker"]
        measure(*OURS, "send", folder / "ct", "-c", node.config)
        yield (
            "Network: them as RTSTRUCT and SEG",
            timed(lambda: wait_for(lambda: tps.received[1:]), worker),
        )
        for path in write_series(
            phantom(grid((60 * scale, 128, 128), (1, 2, 2))), folder / "past"
        ):
            post("/instances", path.read_bytes())
        pull = ("pull", "pacs", "--patient", "SYNTHETIC", "-c", node.config)
        yield "`pull` from Orthanc; 60 and 600 small slices", measure(*OURS, *pull)
    tps.close()


def with_folds(folder, scale):
    ask_peer("stand_ins.build", [model := fast_model()])
    results = folder / "results"
    results.mkdir()
    for name in ("plans.json", "dataset.json", *(f"fold_{n}" for n in range(scale))):
        (results / name).symlink_to(
            model["folder"] / ("fold_0" if "fold" in name else name)
        )
    options = ("--name", "own", "-c", RunningNode(folder, 1).config)
    yield (
        "`models import`; 1 and 10 folds of 17 million weights",
        measure(*OURS, "models", "import", results, *options),
    )


def main():
    print_scaling(
        with_patients, with_history, with_a_thorax, with_many_structures, with_folds
    )
