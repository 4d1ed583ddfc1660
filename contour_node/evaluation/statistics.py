"""Summaries over a cohort. A miss stays in: as Dice 0, and as an endless distance."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from contour_node.evaluation.comparison import Comparison

GEOMETRIC = ("dice", "surface_dice", "hd95_mm", "mean_distance_mm", "added_path_mm")
DOSIMETRIC = ("dmean_gy", "d0.03cc_gy", "d95_gy")


@dataclass(frozen=True)
class Summary:
    mean: float
    sd: float
    low: float  # of the mean's 95% confidence interval
    high: float
    median: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        mean, median = (
            float(np.mean(values)),
            float(
                np.sort(values)[(len(values) - 1) // 2 : len(values) // 2 + 1].mean()
            ),
        )
        if len(values) < 2 or math.isinf(mean):
            return cls(mean, math.nan, math.nan, math.nan, median)
        sd = float(np.std(values, ddof=1))
        half = float(stats.t.ppf(0.975, len(values) - 1) * sd / math.sqrt(len(values)))
        return cls(mean, sd, mean - half, mean + half, median)

    @property
    def limits_of_agreement(self) -> tuple[float, float]:
        """Bland and Altman's, where the values are differences."""
        return self.mean - 1.96 * self.sd, self.mean + 1.96 * self.sd


def by_group(
    comparisons: list[Comparison], expected: Collection[str] = ()
) -> dict[str, list[Comparison]]:
    """The structures that were drawn automatically for any case, or should have been."""
    groups, names = (
        defaultdict(list),
        {c.group: c.auto_structure for c in comparisons if c.auto_structure},
    )
    for comparison in comparisons:
        if comparison.group in names or comparison.group in expected:
            groups[names.get(comparison.group, comparison.group)].append(comparison)
    return dict(sorted(groups.items()))


def column(comparisons: Sequence[Comparison], key: str) -> list[float]:
    return [row[key] for row in map(Comparison.row, comparisons) if key in row]


def summary_rows(groups: dict[str, list[Comparison]]) -> list[dict[str, Any]]:
    return [
        {
            "structure": name,
            "cases": len(own),
            "missed": sum(not c.auto_structure for c in own),
        }
        | {key: Summary.of(column(own, key)) for key in GEOMETRIC}
        for name, own in groups.items()
    ]


def dose_rows(groups: dict[str, list[Comparison]]) -> list[dict[str, Any]]:
    return [
        {
            "structure": name,
            "metric": key,
            "cases": len(own),
            "difference": Summary.of(own),
            "p": wilcoxon_p(own),
        }
        for name, comparisons in groups.items()
        for key in DOSIMETRIC
        if (own := column(comparisons, f"difference_{key}"))
    ]


def wilcoxon_p(differences: list[float]) -> float:
    return float(stats.wilcoxon(differences).pvalue) if any(differences) else 1.0


def correlations(comparisons: list[Comparison]) -> np.ndarray:
    """Spearman's, between each geometric metric and the size of each dose difference."""
    dosed = [each for each in comparisons if f"difference_{DOSIMETRIC[0]}" in each.dose]
    table = np.full((len(GEOMETRIC), len(DOSIMETRIC)), np.nan)
    for row, place in np.ndindex(table.shape):
        pair = (
            column(dosed, GEOMETRIC[row]),
            np.abs(column(dosed, f"difference_{DOSIMETRIC[place]}")),
        )
        if len(dosed) > 2 and all(len(set(values)) > 1 for values in pair):
            table[row, place] = stats.spearmanr(*pair).statistic
    return table
