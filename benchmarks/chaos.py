"""200 series through 100 kills and as many other faults; then memory and files in a calm spell."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.chaos import Chaos
from tests.support.servers import postgresql_server

MAX_GROWTH_MB = 10
MAX_MORE_FILES = 5


def footprint(chaos):
    """Resident MB and open files, by role."""
    return {
        role: (
            int(
                re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            )
            // 1024,
            len(list(Path(f"/proc/{pid}/fd").iterdir())),
        )
        for role, pid in chaos.node.roles().items()
    }


def run(database, seed):
    with TemporaryDirectory() as folder, Chaos(Path(folder), database, seed) as chaos:
        chaos.run(series=200, kills=100)
        chaos.check()
        print(
            f"Nothing lost, partial or doubled after {dict(chaos.faults)}", flush=True
        )
        chaos.run(series=50, kills=0)
        before = footprint(chaos)
        chaos.run(series=150, kills=0)
        after = footprint(chaos)
        chaos.check()
    print(f"MB and open files: {before}, and 150 series later: {after}")
    for role, (mb, files) in after.items():
        assert (
            mb - before[role][0] <= MAX_GROWTH_MB
            and files - before[role][1] <= MAX_MORE_FILES
        )


if __name__ == "__main__":
    kind, seed = sys.argv[1], int(sys.argv[2])
    if kind == "postgresql":
        with postgresql_server() as new_database:
            run(new_database(), seed)
    else:
        run("", seed)
