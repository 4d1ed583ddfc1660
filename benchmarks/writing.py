"""The 16 structures of the RayStation pelvis, from masks to a file."""

import timeit

import numpy as np
import shapely
from pydicom import dcmread

from benchmarks.harness import SCRATCH, ask_peer, scans
from contour_node.dicom.dialect import Dialect
from contour_node.dicom.rtstruct_reader import read_rois
from contour_node.dicom.rtstruct_writer import require_faithful
from tests.support.phantoms import structure_set

RUNS = 5


def best_of(action):
    return min(timeit.repeat(action, number=1, repeat=RUNS))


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
    result = structure_set(series, **masks)
    whole = best_of(lambda: ours.write_bytes(result.encode(Dialect()).content))
    checking = best_of(
        lambda: require_faithful(
            ours.read_bytes(), result.structure_set, series, Dialect()
        )
    )
    np.savez_compressed(
        SCRATCH / "masks.npz", **{name: mask.to_array() for name, mask in masks.items()}
    )
    call = {
        "images": scans / "pelvis-raystation",
        "masks": SCRATCH / "masks.npz",
        "output": theirs,
    }
    peer = min(ask_peer("writing.rt_utils", [call] * RUNS))
    errors = [
        worst_volume_error(path, masks, series.geometry.spacing_mm[0])
        for path in (ours, theirs)
    ]
    print(
        f"{len(masks)} structures: {whole:.2f} s, of which {checking:.2f} s read them back; "
        f"rt-utils, which does not: {peer:.2f} s; {peer / whole:.1f} times as fast, "
        f"{peer / (whole - checking):.1f} for writing alone; "
        f"volumes within {errors[0]:.2%}, and rt-utils' within {errors[1]:.2%}"
    )
