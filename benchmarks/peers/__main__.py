"""Does one job with another project's tool: `python -m benchmarks.peers JOB < ARGUMENTS.json`."""

import importlib
import json
import sys

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    job = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)
    results = [job(**arguments) for arguments in json.load(sys.stdin)]
    print(f"\n{json.dumps(results)}")
