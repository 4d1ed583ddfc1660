"""Memory for 1,000 slices and 117 classes."""

import numpy as np

from benchmarks.harness import OURS, SCRATCH, measure, scans
from benchmarks.total_segmentator import fast_model, prepared
from contour_node.core.geometry import Geometry
from contour_node.core.volume import Volume
from contour_node.dicom.export import write_series

SLICES = 1000


def write_scan(folder, slices):
    """The pelvis, stretched over 800 mm at most."""
    pelvis = scans.series("pelvis-raystation").volume.values_zyx
    values = pelvis[np.linspace(0, len(pelvis) - 1, slices).round().astype(int)]
    grid = Geometry.regular(values.shape, (min(2.5, 800 / slices), 1, 1))
    return write_series(Volume(values, grid, "CT"), folder)


def main():
    prepared(fast_model(), "fast", "totalsegmentator")
    write_scan(SCRATCH / "long", SLICES)
    cost = measure(
        *OURS, "contour", SCRATCH / "long", "-t", "fast", "-o", SCRATCH / "ours.dcm"
    )
    print(f"{SLICES} slices and 117 classes: {cost}", flush=True)
