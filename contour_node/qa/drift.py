"""Watching how much planners edit: for a shift, and for edits that stop altogether."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.stats import mannwhitneyu

from contour_node.evaluation.reports import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What a planner made of a structure.
ACCEPTED = "accepted"
EDITED = "edited"
REMOVED = "removed"
VERDICTS = (ACCEPTED, EDITED, REMOVED)

BASELINE_PATIENTS = 20
RECENT_PATIENTS = 15
UNEDITED_PATIENTS = 30  # so many in a row raise an alert
# The test is repeated after every patient, so the usual p of 0.05 would raise a false
# alarm within weeks.
SHIFT_P_VALUE = 1e-4


@dataclass(frozen=True)
class Chart:
    """The history of one structure, as one model draws it on one scanner's images."""

    structure: str
    model: str
    scanner: str
    # These have an item for each patient, with the oldest first.
    dice: list[float] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.structure} by {self.model} on {self.scanner}"

    @property
    def alerts(self) -> list[str]:
        if has_shifted(self.dice):
            return [f"The editing of {self.title} has shifted."]
        return []

    def row(self) -> dict[str, Any]:
        counts = {verdict: self.verdicts.count(verdict) for verdict in VERDICTS}
        return {
            "structure": self.structure,
            "model": self.model,
            "scanner": self.scanner,
            **counts,
            "mean_dice": fmean(self.dice),
            "shifted": has_shifted(self.dice),
        }


def has_shifted(dice: Sequence[float]) -> bool:
    """Whether the recent patients' Dice differs from that of all the earlier ones.

    The test is by ranks, since Dice is far from normal: many cases are untouched, and a
    few are redrawn.
    """
    if len(dice) < BASELINE_PATIENTS + RECENT_PATIENTS:
        return False
    if len(set(dice)) == 1:
        return False  # equal values cannot be ranked
    earlier = dice[:-RECENT_PATIENTS]
    recent = dice[-RECENT_PATIENTS:]
    test = mannwhitneyu(earlier, recent, method="asymptotic")
    return bool(test.pvalue < SHIFT_P_VALUE)


def unedited_alerts(was_edited: Sequence[bool]) -> list[str]:
    """Give an alert if the edits have stopped. There is a flag for each patient."""
    latest = was_edited[-UNEDITED_PATIENTS:]
    if len(latest) < UNEDITED_PATIENTS or any(latest):
        return []
    alert = (
        f"Nothing was edited for the last {UNEDITED_PATIENTS} patients: "
        "are contours being reviewed?"
    )
    return [alert]


def monitoring_report(charts: list[Chart], alerts: list[str]) -> str:
    """Make the HTML report, with a row and a plot for each chart."""
    return render(
        "monitoring.html",
        title="Edits to automatic contours",
        rows=[chart.row() for chart in charts],
        alerts=alerts,
        figures=control_charts(charts),
    )


def control_charts(charts: list[Chart]) -> dict[str, str]:
    """Plot each chart, and give the plots' data URLs by caption."""
    # Matplotlib is slow to import, and a worker never needs it.
    from matplotlib import rc_context  # noqa: PLC0415

    from contour_node.evaluation.figures import STYLE, as_url  # noqa: PLC0415

    urls = {}
    with rc_context(STYLE):
        for chart in charts:
            caption = (
                f"{chart.title}. Grey: 90% of the first {BASELINE_PATIENTS}. "
                f"Orange: the median of the last {RECENT_PATIENTS}."
            )
            urls[caption] = as_url(_plot(chart.dice))
    return urls


def _plot(dice: list[float]) -> Figure:
    from contour_node.evaluation.figures import BLUE, ORANGE, panels  # noqa: PLC0415

    figure, [axes] = panels(1, columns=1, row_inches=2.2)
    low, high = np.percentile(dice[:BASELINE_PATIENTS], [5, 95])
    axes.axhspan(low, high, color="0.92")

    patients = range(1, len(dice) + 1)
    axes.plot(patients, dice, ".", color=BLUE)
    axes.plot(patients, _running_medians(dice), color=ORANGE)
    axes.set(xlabel="patient", ylabel="Dice, sent against approved")
    return figure


def _running_medians(dice: list[float]) -> list[float]:
    """For each patient, find the median over the recent patients up to that one."""
    medians = []
    for stop in range(1, len(dice) + 1):
        start = max(stop - RECENT_PATIENTS, 0)
        medians.append(float(np.median(dice[start:stop])))
    return medians
