"""The pictures of the reports, as data URLs."""

import base64
import math
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contour_node.evaluation.comparison import Comparison
from contour_node.evaluation.statistics import (
    DOSIMETRIC,
    GEOMETRIC,
    Summary,
    column,
    correlations,
)

Groups = dict[str, list[Comparison]]

COLORS = {"auto": "#e8590c", "reference": "#1c7ed6"}
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WORST_CASES = 8


def panels(
    count: int, columns: int = 4, height: float = 2.5
) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(11, rows * height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def as_url(figure: Figure) -> str:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def cohort_figures(groups: Groups) -> dict[str, str]:
    """By caption."""
    with rc_context(STYLE):
        return (
            {caption: as_url(figure) for caption, figure in _figures(groups)}
            if groups
            else {}
        )


def _figures(groups: Groups) -> Iterator[tuple[str, Figure]]:
    everything = [comparison for own in groups.values() for comparison in own]
    yield (
        "Agreement by structure. A miss shows as 0 in the Dice plots only.",
        _box_plots(groups),
    )
    yield (
        "Bland-Altman, volume in cc: automatic less reference, against their mean.",
        _bland_altman(groups, "cc"),
    )
    if dosed := {
        name: own for name, own in groups.items() if column(own, "difference_dmean_gy")
    }:
        yield "Bland-Altman, mean dose in Gy.", _bland_altman(dosed, "dmean_gy")
        yield (
            "Spearman's correlation of geometry with the size of the dose difference.",
            _heat_map(everything),
        )
        yield (
            "DVHs of the case whose mean doses differ most: automatic orange, reference blue.",
            _dvhs(dosed),
        )
    if drawn := [comparison for comparison in everything if comparison.picture]:
        worst = sorted(drawn, key=lambda c: c.agreement.surface_dice)[:_WORST_CASES]
        yield (
            "The worst cases, each on its worst slice: automatic orange, reference blue.",
            _overlays(worst),
        )


def _box_plots(groups: Groups) -> Figure:
    figure, axes = panels(3, 3, 1 + 0.35 * len(groups))
    for each, key in zip(axes, GEOMETRIC, strict=False):
        values = [
            list(filter(math.isfinite, column(own, key))) for own in groups.values()
        ]
        each.boxplot(
            values, orientation="horizontal", tick_labels=list(groups), widths=0.6
        )
        each.set_xlabel(key)
        each.invert_yaxis()
    return figure


def _bland_altman(groups: Groups, key: str) -> Figure:
    figure, axes = panels(len(groups))
    for each, (name, own) in zip(axes, groups.items(), strict=True):
        both = [comparison for comparison in own if f"auto_{key}" in comparison.row()]
        auto, reference = (np.array(column(both, f"{side}_{key}")) for side in COLORS)
        each.scatter(
            (auto + reference) / 2, auto - reference, s=12, color=COLORS["reference"]
        )
        summary = Summary.of(list(auto - reference))
        for level, style in zip(
            (summary.mean, *summary.limits_of_agreement), ("-", ":", ":"), strict=True
        ):
            each.axhline(level, color=COLORS["auto"], linestyle=style, linewidth=1)
        each.set_title(name)
    return figure


def _heat_map(comparisons: list[Comparison]) -> Figure:
    figure, (axes,) = panels(1, 2, 2.8)
    table = correlations(comparisons)
    axes.imshow(table, "RdBu_r", vmin=-1, vmax=1, aspect="auto")
    axes.set_xticks(range(len(DOSIMETRIC)), DOSIMETRIC)
    axes.set_yticks(range(len(GEOMETRIC)), GEOMETRIC)
    for (row, place), rho in np.ndenumerate(table):
        axes.text(
            place,
            row,
            f"{rho:.2f}",
            ha="center",
            va="center",
            color="w" if abs(rho) > 0.6 else "k",
        )
    return figure


def _dvhs(groups: Groups) -> Figure:
    figure, axes = panels(len(groups))
    for each, (name, own) in zip(axes, groups.items(), strict=True):
        worst = max(
            own,
            key=lambda c: abs(c.dose.get("difference_dmean_gy", 0)) + bool(c.curves),
        )
        for side, curve in worst.curves.items():
            each.plot(*curve, color=COLORS[side])
        each.set(title=f"{name}, {worst.case}", xlabel="Gy", ylabel="% of volume")
    return figure


def _overlays(comparisons: Sequence[Comparison]) -> Figure:
    figure, axes = panels(len(comparisons), height=2.9)
    for each, comparison in zip(axes, comparisons, strict=True):
        if picture := comparison.picture:
            values = (
                np.zeros(picture.auto.shape)
                if picture.values is None
                else picture.values
            )
            low, high = (-200, 300) if values.min() < -50 else (0, values.max() or 1)
            each.imshow(
                values,
                "gray",
                vmin=low,
                vmax=high,
                aspect=picture.aspect,
                interpolation="bilinear",
            )
            for side, pixels in zip(
                COLORS, (picture.auto, picture.reference), strict=True
            ):
                if pixels.any():
                    each.contour(pixels, [0.5], colors=COLORS[side], linewidths=1.3)
        each.set_title(
            f"{comparison.structure}, {comparison.case}: Dice {comparison.agreement.dice:.2f}"
        )
        each.set_axis_off()
    return figure
