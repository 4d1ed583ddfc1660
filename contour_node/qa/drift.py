"""Watching how much planners edit: for a shift, and for edits that stop altogether."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from contour_node.evaluation.reports import render

BASELINE = 20
RECENT = 15
# The test is repeated after every patient, so a usual p of 0.05 would cry wolf within weeks.
SHIFT_P = 1e-4
UNEDITED_RUN = 30
VERDICTS = ("accepted", "edited", "removed")


@dataclass(frozen=True)
class Chart:
    structure: str
    model: str
    scanner: str
    dice: list[float]  # oldest first
    verdicts: list[str]

    @property
    def title(self) -> str:
        return f"{self.structure} by {self.model} on {self.scanner}"

    @property
    def alerts(self) -> list[str]:
        return (
            [f"The editing of {self.title} has shifted."]
            if has_shifted(self.dice)
            else []
        )

    def row(self) -> dict[str, Any]:
        about = {
            "structure": self.structure,
            "model": self.model,
            "scanner": self.scanner,
        }
        counts = Counter(self.verdicts)
        return (
            about
            | {v: counts[v] for v in VERDICTS}
            | {"mean_dice": fmean(self.dice), "shifted": has_shifted(self.dice)}
        )


def has_shifted(dice: Sequence[float]) -> bool:
    """By ranks, since Dice is far from normal: many cases are untouched, and a few are redrawn."""
    if len(dice) < BASELINE + RECENT or len(set(dice)) == 1:
        return False
    return bool(
        mannwhitneyu(dice[:-RECENT], dice[-RECENT:], method="asymptotic").pvalue
        < SHIFT_P
    )


def unedited_alerts(was_edited: Sequence[bool]) -> list[str]:
    if len(was_edited) < UNEDITED_RUN or any(was_edited[-UNEDITED_RUN:]):
        return []
    return [
        f"Nothing was edited for the last {UNEDITED_RUN} patients: are contours being reviewed?"
    ]


def control_charts(charts: list[Chart]) -> dict[str, str]:
    """By caption, as data URLs."""
    from matplotlib import rc_context  # noqa: PLC0415 - slow

    from contour_node.evaluation.figures import COLORS, STYLE, as_url, panels  # noqa: PLC0415

    figures = {}
    with rc_context(STYLE):
        for chart in charts:
            figure, (axes,) = panels(1, 1, 2.2)
            cases = range(1, len(chart.dice) + 1)
            axes.axhspan(*np.percentile(chart.dice[:BASELINE], [5, 95]), color="0.92")
            axes.plot(cases, chart.dice, ".", color=COLORS["reference"])
            axes.plot(
                cases,
                [np.median(chart.dice[max(n - RECENT, 0) : n]) for n in cases],
                color=COLORS["auto"],
            )
            axes.set(xlabel="patient", ylabel="Dice, sent against approved")
            caption = (
                f"{chart.title}. Grey: 90% of the first {BASELINE}. "
                f"Orange: the median of the last {RECENT}."
            )
            figures[caption] = as_url(figure)
    return figures


def monitoring_report(charts: list[Chart], alerts: list[str]) -> str:
    rows, figures = [chart.row() for chart in charts], control_charts(charts)
    return render(
        "monitoring.html",
        title="Edits to automatic contours",
        rows=rows,
        alerts=alerts,
        figures=figures,
    )
