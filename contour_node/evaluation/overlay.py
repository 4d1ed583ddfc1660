"""A picture of an RTSTRUCT over its images, drawn from the encoded file itself."""

from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from pydicom import dcmread

from contour_node.core.geometry import Floats
from contour_node.core.volume import Volume
from contour_node.dicom.rtstruct_reader import Roi, read_rois

SOFT_TISSUE_HU = (-200.0, 300.0)
_ROWS, _COLUMNS = 2, 4


def save_overlay(volume: Volume, rtstruct: bytes, path: Path) -> None:
    rois, grid = read_rois(dcmread(BytesIO(rtstruct))), volume.geometry
    outlines = [
        (roi, grid.to_index(outline)) for roi in rois for outline in roi.outlines_lps
    ]
    organs = [index for roi, index in outlines if roi.name != "Body"] or [
        i for _, i in outlines
    ]
    shares = (np.arange(_ROWS * _COLUMNS) + 0.5) / (_ROWS * _COLUMNS)
    slices = np.rint(
        np.quantile([index[0, 0] for index in organs], shares[::-1])
    ).astype(int)
    figure = Figure(figsize=(14, 7.8), facecolor="black", layout="constrained")
    for axes, z in zip(figure.subplots(_ROWS, _COLUMNS).flat, slices, strict=True):
        here = [
            (roi, index[:, 1:]) for roi, index in outlines if round(index[0, 0]) == z
        ]
        _draw_slice(axes, volume, int(z), here)
    handles = [
        Line2D([], [], color=_color(roi), label=roi.name.replace("$", r"\$"))
        for roi in rois
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=8,
        labelcolor="white",
        frameon=False,
    )
    figure.savefig(path, dpi=100, format="png")


def _draw_slice(
    axes: Axes, volume: Volume, z: int, outlines_yx: list[tuple[Roi, Floats]]
) -> None:
    grid, plane = volume.geometry, volume.values_zyx[z]
    low, high = (
        SOFT_TISSUE_HU if volume.modality == "CT" else (0, np.percentile(plane, 99.5))
    )
    y_mm, x_mm = grid.pixel_spacing_mm
    axes.imshow(
        plane, "gray", vmin=low, vmax=high, aspect=y_mm / x_mm, interpolation="bilinear"
    )
    for roi, outline in outlines_yx:
        axes.fill(
            outline[:, 1], outline[:, 0], fill=False, color=_color(roi), linewidth=1
        )
    if outlines_yx:
        points = np.concatenate([outline for _, outline in outlines_yx])
        y, x = (points.min(axis=0) + points.max(axis=0)) / 2
        half_mm = 0.55 * max(*(np.ptp(points, axis=0) * grid.pixel_spacing_mm), 150)
        axes.set(
            xlim=(x - half_mm / x_mm, x + half_mm / x_mm),
            ylim=(y + half_mm / y_mm, y - half_mm / y_mm),
        )
    axes.set_axis_off()
    axes.set_title(f"slice {z + 1} of {grid.shape[0]}", color="white", fontsize=9)
    for at, letter in zip((0.0, 0.97), grid.side_letters, strict=True):
        axes.text(at, 0.5, letter, color="white", transform=axes.transAxes)


def _color(roi: Roi) -> tuple[float, float, float]:
    red, green, blue = roi.color
    return red / 255, green / 255, blue / 255
