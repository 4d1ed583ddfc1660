"""One job's queue operations, before and after 100,000 others."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contour_node.store.store import Store
from tests.support.history import add_past_jobs, one_job


def milliseconds(store, prefix):
    times = []
    for number in range(30):
        started = time.perf_counter()
        one_job(store, f"{prefix}.{number}")
        times.append(1000 * (time.perf_counter() - started))
    return median(times)


def main():
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        fresh = milliseconds(store, 1)
        add_past_jobs(store, 100_000)
        later = milliseconds(store, 2)
    print(f"Queue work for one job: {fresh:.0f} ms; after 100,000 jobs: {later:.0f} ms")
