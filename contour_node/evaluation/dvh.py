"""Dose-volume histograms, sampled from the contours themselves, and constraints on them."""

import operator
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from contour_node.config.ini import read_sections, split_list
from contour_node.core.geometry import Floats
from contour_node.dicom.dose import Dose
from contour_node.errors import ConfigError
from contour_node.evaluation.drawings import Canvas, Drawing, require_same_frame

STANDARD_METRICS = {
    "dmean_gy": "Dmean",
    "dmax_gy": "Dmax",
    "d0.03cc_gy": "D0.03cc",
    "d2_gy": "D2%",
    "d50_gy": "D50%",
    "d95_gy": "D95%",
}
_SAMPLES = 100_000
_DEPTHS = 4  # samples through each slice
_NUMBER = r"(\d+(?:\.\d+)?)"
_METRIC = re.compile(rf"d(mean|max|min)|d{_NUMBER}(%|cc)|v{_NUMBER}gy")
_CONSTRAINT = re.compile(rf"(.+?)(<=?|>=?){_NUMBER}(c?gy|%|cc)")
_LIKE_A_CONSTRAINT = re.compile(
    r"(?i)(.+[:=]\s*)?(d|v|m(ean|ax|in)).{0,10}[<>≤≥=]\s*\d.*"
)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True, eq=False)
class Dvh:
    dose_gy: Floats  # from the highest down
    volumes_cc: Floats
    outside_cc: float  # beyond the dose grid, where the dose counts as 0

    @cached_property
    def _cumulative_cc(self) -> Floats:
        return np.cumsum(self.volumes_cc)

    @property
    def volume_cc(self) -> float:
        return float(self._cumulative_cc[-1])

    def value(self, metric: str) -> float:
        """Dmean, Dmax, Dmin, D95% or D2cc in Gy; V20Gy in % of the volume."""
        named, amount, unit, level_gy = parse_metric(metric)
        if named == "mean":
            return float(np.average(self.dose_gy, weights=self.volumes_cc))
        if named:
            return float(self.dose_gy[0 if named == "max" else -1])
        if level_gy:
            return float(self.percent_above(np.array(float(level_gy))))
        hottest_cc = float(amount) * (self.volume_cc / 100 if unit == "%" else 1)
        return float(
            np.interp(
                hottest_cc, self._cumulative_cc - self.volumes_cc / 2, self.dose_gy
            )
        )

    def percent_above(self, levels_gy: Floats) -> Floats:
        counts = np.searchsorted(-self.dose_gy, -levels_gy, side="right")
        return np.asarray(100 * np.r_[0, self._cumulative_cc][counts] / self.volume_cc)

    def summary(self, more_metrics: list[str]) -> dict[str, float]:
        keys = {
            f"{m.lower()}_{'percent' if m[0] in 'vV' else 'gy'}".replace("%", ""): m
            for m in more_metrics
        }
        return {
            key: self.value(metric) for key, metric in (STANDARD_METRICS | keys).items()
        }


def parse_metric(metric: str) -> tuple[str, ...]:
    if not (parts := _METRIC.fullmatch(metric.lower())):
        raise ValueError(
            f"{metric!r} is not like Dmean, Dmax, Dmin, D95%, D0.03cc or V20Gy"
        )
    return parts.groups("")


def dvh_of(drawing: Drawing, name: str, dose: Dose, canvas: Canvas) -> Dvh | None:
    """Each contour stands for a slab that reaches half-way to the next slice, at the ends too."""
    require_same_frame(
        drawing.frame_of_reference_uid,
        dose.frame_of_reference_uid,
        f"{drawing.name} and the dose",
    )
    roi = drawing.rois[name]
    area_mm2 = sum(
        np.linalg.norm(np.cross(o - o[0], np.roll(o, 1, axis=0) - o[0]).sum(axis=0)) / 2
        for o in roi.outlines_lps
    )
    span_mm = np.ptp(np.concatenate(roi.outlines_lps), axis=0).max()
    grid = canvas.grid_for(
        [roi],
        min(max(np.sqrt(area_mm2 / _SAMPLES), span_mm / 600, 0.02), 2.0),
        turn=0.3,
    )
    if not (mask := canvas.fill(drawing, name, grid)):
        return None
    index = np.argwhere(mask.voxels_zyx) + np.array([side.start for side in mask.box])
    edges = (
        grid.to_patient(np.outer(np.arange(grid.shape[0] + 1) - 0.5, (1, 0, 0)))
        @ grid.normal
    )
    low, depth_mm = (
        (edges[:-1] - grid.offsets_mm)[index[:, 0]],
        np.diff(edges)[index[:, 0]],
    )
    centres, stagger = grid.to_patient(index), (np.arange(len(index)) * 0.618034) % 1
    dose_gy = np.concatenate(
        [
            dose.at(
                centres
                + np.outer(low + depth_mm * (n + stagger) / _DEPTHS, grid.normal)
            )
            for n in range(_DEPTHS)
        ]
    )
    volumes_cc = np.tile(
        depth_mm * np.prod(grid.pixel_spacing_mm) / _DEPTHS / 1000, _DEPTHS
    )
    outside_cc = float(volumes_cc[np.isnan(dose_gy)].sum())
    order = np.argsort(-np.nan_to_num(dose_gy, copy=False))
    return Dvh(dose_gy[order], volumes_cc[order], outside_cc)


@dataclass(frozen=True)
class Constraint:
    text: str
    metric: str
    comparison: str
    limit: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        compact = "".join(text.lower().replace("≤", "<=").replace("≥", ">=").split())
        if not (parts := _CONSTRAINT.fullmatch(compact)):
            raise ValueError(f"{text!r} is not like `Dmax < 45 Gy` or `V20Gy < 35 %`")
        metric, comparison, limit, unit = parts.groups()
        if bool(parse_metric(metric)[-1]) == unit.endswith("gy"):
            raise ValueError(
                f"in {text!r}, a dose needs Gy or cGy, and a volume % or cc"
            )
        return cls(text, metric, comparison, float(limit), unit)

    def is_met(self, dvh: Dvh) -> bool:
        scale = {"cgy": 100, "cc": dvh.volume_cc / 100}.get(self.unit, 1)
        return bool(
            _COMPARISONS[self.comparison](dvh.value(self.metric) * scale, self.limit)
        )


def read_constraints(path: Path) -> dict[str, list[Constraint]]:
    mistakes: list[str] = []
    constraints: dict[str, list[Constraint]] = {}
    for section in read_sections(path, mistakes):
        if section.kind != "constraints":
            section.complain("", "only [constraints] belongs in this file.")
            continue
        for name, text in section.values.items():
            section.refuse_hidden_item(name, _LIKE_A_CONSTRAINT.fullmatch)
            try:
                constraints.setdefault(name, []).extend(
                    map(Constraint.parse, split_list(text) or [""])
                )
            except ValueError as error:
                section.complain(name, f"{error}.")
    if mistakes:
        raise ConfigError(mistakes)
    return constraints
