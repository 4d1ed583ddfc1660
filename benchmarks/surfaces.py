"""Surface metrics on the RayStation pelvis, beside DeepMind's surface-distance."""

import time

import surface_distance as peer

from benchmarks.harness import scans
from contour_node.anatomy.body import find_body
from contour_node.evaluation.metrics import agreement

ORGANS = {
    "Vescica": "Bladder_DL",
    "Prostata": "Prostate_DL",
    "Retto": "Anorectum_DL",
    "FemoreSinistro": "Femur_Head_L_DL",
    "FemoreDestro": "Femur_Head_R_DL",
}


def main():
    volume = scans.series("pelvis-raystation").volume
    masks = scans.drawn("pelvis-raystation/RS*", volume.geometry) | {
        "Body": find_body(volume)
    }
    for what, pairs in (("five organs", ORGANS), ("the body", {"External": "Body"})):
        ours = theirs = worst_mm = 0
        for first, second in ([masks[name] for name in pair] for pair in pairs.items()):
            arrays, started = (first.to_array(), second.to_array()), time.perf_counter()
            scores, between = agreement(first, second), time.perf_counter()
            distances = peer.compute_surface_distances(
                *arrays, volume.geometry.spacing_mm
            )
            hd95_mm = peer.compute_robust_hausdorff(distances, 95)
            peer.compute_surface_dice_at_tolerance(distances, 3)
            peer.compute_average_surface_distance(distances)
            ours, theirs = (
                ours + between - started,
                theirs + time.perf_counter() - between,
            )
            worst_mm = max(worst_mm, abs(hd95_mm - scores.hd95_mm))
        print(
            f"Metrics for {what}: {ours:.2f} s; surface-distance: {theirs:.2f} s; "
            f"{theirs / ours:.1f} times as fast; HD95 within {worst_mm:.2f} mm"
        )
