"""Memory for 1,000 slices and 117 classes."""

import numpy as np

from benchmarks.harness import OURS, SCRATCH, measure, scans
from benchmarks.total_segmentator import fast_model, prepared
from contour_node.imaging.export import write_series
from contour_node.imaging.geometry import Geometry
from contour_node.imaging.volume import Volume

SLICES = 1000


def write_long_scan():
    pelvis = scans.series("pelvis-raystation").volume.values_zyx
    values = pelvis[np.linspace(0, len(pelvis) - 1, SLICES).round().astype(int)]
    write_series(
        Volume(values, Geometry.regular(values.shape, (0.8, 1, 1)), "CT"), SCRATCH / "long"
    )


def main():
    prepared(fast_model(), "fast", "totalsegmentator")
    write_long_scan()
    for template in ("body", "fast"):
        cost = measure(
            *OURS, "contour", SCRATCH / "long", "-t", template, "-o", SCRATCH / "ours.dcm"
        )
        print(f"{SLICES} slices, template {template}: {cost}", flush=True)
