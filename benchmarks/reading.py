"""From a folder of DICOM files to a checked volume."""

import timeit

from benchmarks.harness import ask_peer, scans

RUNS = 3
FOLDER = "thorax-xio/ImageSet_0.DICOM"


def main():
    ours = min(timeit.repeat(lambda: scans.series(FOLDER), number=1, repeat=RUNS))
    theirs = min(ask_peer("reading.to_volume", [{"images": scans / FOLDER}] * RUNS))
    print(
        f"Reading: {ours:.2f} s; dicom2nifti: {theirs:.2f} s; {theirs / ours:.1f} times as fast"
    )
