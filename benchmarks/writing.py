"""The 16 structures of the RayStation pelvis, from masks to a file."""

import time

import numpy as np
import shapely
from pydicom import dcmread

from benchmarks.harness import SCRATCH, ask_peer, scans
from contour_node.rt.reader import read_rois
from contour_node.rt.structure_set import Dialect
from contour_node.rt.writer import write_rtstruct
from tests.support.phantoms import structure_set

RUNS = 3


def worst_volume_error(path, masks, slice_mm):
    """The polygons' own volume against the voxels'."""
    return max(
        abs(
            sum(shapely.Polygon(o).area for o in roi.outlines_lps)
            * slice_mm
            / 1000
            / masks[roi.name].volume_cc
            - 1
        )
        for roi in read_rois(dcmread(path))
    )


def main():
    series, ours, theirs = (
        scans.series("pelvis-raystation"),
        SCRATCH / "ours.dcm",
        SCRATCH / "theirs.dcm",
    )
    masks = scans.drawn("pelvis-raystation/RS*", series.geometry)
    seconds = []
    for _ in range(RUNS):
        started = time.perf_counter()
        ours.write_bytes(write_rtstruct(structure_set(series, **masks), Dialect()).content)
        seconds.append(time.perf_counter() - started)
    np.savez_compressed(
        SCRATCH / "masks.npz", **{name: mask.dense() for name, mask in masks.items()}
    )
    call = {"images": scans / "pelvis-raystation", "masks": SCRATCH / "masks.npz", "output": theirs}
    peer = min(ask_peer("writing.rt_utils", [call] * RUNS))
    errors = [
        worst_volume_error(path, masks, series.geometry.spacing_mm[0]) for path in (ours, theirs)
    ]
    print(
        f"{len(masks)} structures written and read back: {min(seconds):.2f} s, "
        f"volumes within {errors[0]:.2%}; "
        f"rt-utils: {peer:.2f} s, within {errors[1]:.2%}; {peer / min(seconds):.1f} times as fast"
    )
