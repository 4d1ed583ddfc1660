"""Running the peers, and measuring whole commands."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.scans import ROOT, Scans

PEERS = ROOT / ".venv-peers" / "bin"
SCRATCH = ROOT / "build" / "bench"
OURS = (sys.executable, "-m", "contour_node")

# A child's peak memory starts from its parent's, so a small process starts the command.
_STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - started, peak_kb * 1024 / 1e9)
"""

scans = Scans(SCRATCH / "scans")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float

    def __str__(self):
        return (
            f"{self.seconds:.{1 if self.seconds >= 1 else 2}f} s, {self.peak_gb:.2f} GB"
        )


def environment(home):
    """TotalSegmentator finds its weights under `home`, and reports nothing to its authors."""
    home.mkdir(parents=True, exist_ok=True)
    settings = {
        "totalseg_id": "none",
        "send_usage_stats": False,
        "prediction_counter": 0,
    }
    (home / "config.json").write_text(
        json.dumps(settings | {"statistics_disclaimer_shown": True})
    )
    return os.environ | {"TOTALSEG_HOME_DIR": str(home), "XDG_DATA_HOME": str(home)}


def ask_peer(job, calls, home=SCRATCH):
    done = subprocess.run(
        [PEERS / "python", "-m", "benchmarks.peers", job],
        input=json.dumps(calls, default=str),
        env=environment(home),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def measure(*command, home=SCRATCH):
    """Wall time, and the peak memory of the command's largest process."""
    done = subprocess.run(
        [sys.executable, "-c", _STOPWATCH, *map(str, command)],
        env=environment(home),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return Cost(*map(float, done.stdout.split()))


def compare(what, ours, peer, theirs):
    print(
        f"{what}: {ours}; {peer}: {theirs}; {theirs.seconds / ours.seconds:.1f} times as fast "
        f"in {ours.peak_gb / theirs.peak_gb:.0%} of the memory",
        flush=True,
    )


def print_scaling(*parts):
    """Each part yields its costs for a folder and a scale; printed as a Markdown table."""
    costs = defaultdict(list)
    for scale in (1, 10):
        for part in parts:
            with TemporaryDirectory(dir=SCRATCH) as folder:
                for what, cost in part(Path(folder), scale):
                    costs[what].append(cost)
    print("| What | Usual | Ten times |\n|---|---|---|")
    for what, (usual, large) in costs.items():
        print(f"| {what} | {usual} | {large} |")
