"""Our DVHs and dicompyler-core's against the analytical values, as a Markdown table."""

import time

import numpy as np

from benchmarks.harness import ask_peer, scans
from tests.support.nelms import nelms_rows, only_dvh


def main():
    rows, seconds, errors = list(nelms_rows(scans)), 0, []
    theirs = ask_peer(
        "dose.dicompyler", [{"structures": s, "dose": d} for _, s, d in rows]
    )
    print(
        "| Structure | Gradient |",
        *(f"{n} | Ours | Theirs |" for n in ("cc", "Dmean", "D95")),
    )
    print("|---" * 11 + "|")
    for (row, *files), peer in zip(rows, theirs, strict=True):
        started, dvh = time.perf_counter(), only_dvh(*files)
        ours = dvh.volume_cc, dvh.value("Dmean"), dvh.value("D95%")
        seconds += time.perf_counter() - started
        exact = np.array(
            [row["Total Volume (cc)"], row["Dmean"], row["D95"]], float
        ) / (
            1,
            100,
            100,
        )
        errors.append(100 * (np.array([ours, peer[:3]]) / exact - 1))
        cells = [
            f"{e:.2f} | {a:+.1f}% | {b:+.1f}%"
            for e, a, b in zip(exact, *errors[-1], strict=True)
        ]
        print(
            f"| {row['Structure name']} | {row['Gradient direction']} | {' | '.join(cells)} |"
        )
    is_fine = [row["CT slice spacing (mm)"] == "1mm" for row, *_ in rows]
    for what, own in (("1 mm", np.array(errors)[is_fine]), ("all", errors)):
        print(
            f"Worst % in volume, Dmean and D95, {what}, ours and theirs:",
            np.abs(own).max(axis=0).round(2).tolist(),
        )
    print(f"{seconds:.1f} s; dicompyler-core: {sum(each[3] for each in theirs):.1f} s")
