"""The plots and pictures of the reports, as data URLs."""

import base64
import math
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from contour_node.core.display import display_window
from contour_node.evaluation.comparison import Comparison
from contour_node.evaluation.picture import Picture
from contour_node.evaluation.statistics import (
    DOSIMETRIC,
    GEOMETRIC,
    MEAN_DOSE_DIFFERENCE,
    Groups,
    Summary,
    column,
    correlations,
    ungrouped,
    with_both_doses,
)

ORANGE = "#e8590c"
BLUE = "#1c7ed6"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs is no formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}

_COLOR_BY_SIDE = {"auto": ORANGE, "reference": BLUE}
_WIDTH_INCHES = 11
_BOX_PLOT_KEYS = ("dice", "surface_dice", "hd95_mm")
_INCHES_PER_BOX = 0.35
_DARK_CELL_RHO = 0.6  # beyond this, a cell of the heat map needs white text
_WORST_CASES = 8


def panels(
    count: int,
    columns: int = 4,
    row_inches: float = 2.5,
) -> tuple[Figure, list[Axes]]:
    """Make a figure as wide as the page, with its panels in rows."""
    rows = math.ceil(count / columns)
    size_inches = (_WIDTH_INCHES, rows * row_inches)
    figure = Figure(figsize=size_inches, layout="constrained")
    places = range(1, count + 1)
    all_axes = [figure.add_subplot(rows, columns, place) for place in places]
    return figure, all_axes


def as_url(figure: Figure) -> str:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=100)
    encoded = base64.b64encode(file.getvalue()).decode()
    return f"data:image/png;base64,{encoded}"


def cohort_figures(groups: Groups) -> dict[str, str]:
    """Draw the figures of a cohort's report, and give their URLs by caption."""
    if not groups:
        return {}
    with rc_context(STYLE):
        return {caption: as_url(figure) for caption, figure in _figures(groups)}


def _figures(groups: Groups) -> Iterator[tuple[str, Figure]]:
    caption = "Agreement by structure. A miss shows as 0 in the Dice plots only."
    yield caption, _box_plots(groups)

    caption = (
        "Bland-Altman, volume in cc: automatic less reference, against their mean."
    )
    yield caption, _bland_altman_plots(groups, "cc")

    yield from _dose_figures(groups)

    pictured = [comparison for comparison in ungrouped(groups) if comparison.picture]
    if pictured:
        pictured.sort(key=lambda comparison: comparison.agreement.surface_dice)
        caption = (
            "The worst cases, each on its worst slice: "
            "automatic orange, reference blue."
        )
        yield caption, _overlays(pictured[:_WORST_CASES])


def _dose_figures(groups: Groups) -> Iterator[tuple[str, Figure]]:
    dose_groups = {
        name: comparisons
        for name, comparisons in groups.items()
        if with_both_doses(comparisons)
    }
    if not dose_groups:
        return

    caption = "Bland-Altman, mean dose in Gy."
    yield caption, _bland_altman_plots(dose_groups, "dmean_gy")

    caption = "Spearman's correlation of geometry with the size of the dose difference."
    yield caption, _heat_map(ungrouped(groups))

    caption = (
        "DVHs of the case whose mean doses differ most: "
        "automatic orange, reference blue."
    )
    yield caption, _dvh_plots(dose_groups)


def _box_plots(groups: Groups) -> Figure:
    count = len(_BOX_PLOT_KEYS)
    height_inches = 1 + _INCHES_PER_BOX * len(groups)
    figure, all_axes = panels(count, columns=count, row_inches=height_inches)
    for axes, key in zip(all_axes, _BOX_PLOT_KEYS, strict=True):
        boxes = [_finite_values(comparisons, key) for comparisons in groups.values()]
        axes.boxplot(
            boxes,
            orientation="horizontal",
            tick_labels=list(groups),
            widths=0.6,
        )
        axes.set_xlabel(key)
        axes.invert_yaxis()
    return figure


def _finite_values(comparisons: list[Comparison], key: str) -> list[float]:
    values = column(comparisons, key)
    return [value for value in values if math.isfinite(value)]


def _bland_altman_plots(groups: Groups, key: str) -> Figure:
    figure, all_axes = panels(len(groups))
    for axes, name in zip(all_axes, groups, strict=True):
        _draw_bland_altman(axes, groups[name], key)
        axes.set_title(name)
    return figure


def _draw_bland_altman(axes: Axes, comparisons: list[Comparison], key: str) -> None:
    auto_key = f"auto_{key}"
    reference_key = f"reference_{key}"
    paired = [comparison for comparison in comparisons if auto_key in comparison.row()]
    auto = np.array(column(paired, auto_key))
    reference = np.array(column(paired, reference_key))
    means = (auto + reference) / 2
    differences = auto - reference
    axes.scatter(means, differences, s=12, color=BLUE)

    summary = Summary.of(list(differences))
    axes.axhline(summary.mean, color=ORANGE, linestyle="-", linewidth=1)
    for limit in summary.limits_of_agreement:
        axes.axhline(limit, color=ORANGE, linestyle=":", linewidth=1)


def _heat_map(comparisons: list[Comparison]) -> Figure:
    figure, [axes] = panels(1, columns=2, row_inches=2.8)
    table = correlations(comparisons)
    axes.imshow(
        table,
        cmap="RdBu_r",
        vmin=-1,
        vmax=1,
        aspect="auto",
    )
    axes.set_xticks(range(len(DOSIMETRIC)), labels=DOSIMETRIC)
    axes.set_yticks(range(len(GEOMETRIC)), labels=GEOMETRIC)
    for (y, x), rho in np.ndenumerate(table):
        color = "white" if abs(rho) > _DARK_CELL_RHO else "black"
        axes.text(
            x,
            y,
            f"{rho:.2f}",
            ha="center",
            va="center",
            color=color,
        )
    return figure


def _dvh_plots(groups: Groups) -> Figure:
    figure, all_axes = panels(len(groups))
    for axes, name in zip(all_axes, groups, strict=True):
        with_curves = [comparison for comparison in groups[name] if comparison.curves]
        worst = max(with_curves, key=_mean_dose_error_gy)
        for side, curve in worst.curves.items():
            color = _COLOR_BY_SIDE[side]
            axes.plot(curve.levels_gy, curve.volume_percent, color=color)
        axes.set(
            title=f"{name}, {worst.case}",
            xlabel="Gy",
            ylabel="% of volume",
        )
    return figure


def _mean_dose_error_gy(comparison: Comparison) -> float:
    return abs(comparison.dose.get(MEAN_DOSE_DIFFERENCE, 0))


def _overlays(comparisons: list[Comparison]) -> Figure:
    figure, all_axes = panels(len(comparisons), row_inches=2.9)
    for axes, comparison in zip(all_axes, comparisons, strict=True):
        picture = comparison.picture
        if picture:
            _draw_backdrop(axes, picture)
            _draw_outline(axes, picture.auto_yx, ORANGE)
            _draw_outline(axes, picture.reference_yx, BLUE)
        dice = comparison.agreement.dice
        title = f"{comparison.structure}, {comparison.case}: Dice {dice:.2f}"
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def _draw_backdrop(axes: Axes, picture: Picture) -> None:
    """Show the scan, or plain black if there is none."""
    backdrop = picture.backdrop
    if backdrop:
        values_yx = backdrop.values_yx
        black, white = display_window(values_yx, backdrop.modality)
    else:
        values_yx = np.zeros(picture.auto_yx.shape)
        black = 0
        white = 1
    axes.imshow(
        values_yx,
        cmap="gray",
        vmin=black,
        vmax=white,
        aspect=picture.aspect,
        interpolation="bilinear",
    )


def _draw_outline(axes: Axes, pixels_yx: np.ndarray, color: str) -> None:
    if pixels_yx.any():
        axes.contour(pixels_yx, levels=[0.5], colors=color, linewidths=1.3)
