"""One automatic structure set against one reference."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from contour_node.config.ini import suggest
from contour_node.core.geometry import Floats
from contour_node.core.mask import Mask
from contour_node.core.volume import Volume
from contour_node.dicom.dose import Dose
from contour_node.errors import ConfigError, ContourNodeError
from contour_node.evaluation.drawings import Canvas, Drawing
from contour_node.evaluation.dvh import (
    Constraint,
    Dvh,
    dvh_of,
    parse_metric,
    read_constraints,
)
from contour_node.evaluation.metrics import (
    DEFAULT_TOLERANCE_MM,
    Agreement,
    agreement,
    on_common_slices,
)
from contour_node.structures.aliases import Aliases, spelling_key

DVH_LEVELS = 120
_PICTURE_MARGIN_MM = 25


@dataclass(frozen=True)
class Options:
    aliases: Aliases = field(default_factory=Aliases)
    tolerance_mm: float = DEFAULT_TOLERANCE_MM
    common_slices: tuple[str, ...] = ()
    dose_metrics: tuple[str, ...] = ()
    constraints: dict[str, list[Constraint]] = field(default_factory=dict)

    @classmethod
    def checked(
        cls,
        aliases: Aliases,
        tolerance_mm: float = DEFAULT_TOLERANCE_MM,
        common_slices: Iterable[str] = (),
        dose_metrics: Iterable[str] = (),
        constraints_file: Path | None = None,
    ) -> "Options":
        """Options as a user gave them. A mistake is refused before any work is done."""
        if not 0 <= tolerance_mm < math.inf:
            raise ContourNodeError(f"The tolerance cannot be {tolerance_mm} mm.")
        metrics = _as_tuple(dose_metrics)
        try:
            for metric in metrics:
                parse_metric(metric)
        except ValueError as error:
            raise ContourNodeError(f"{error}.") from error
        constraints = read_constraints(constraints_file) if constraints_file else {}
        return cls(
            aliases, tolerance_mm, _as_tuple(common_slices), metrics, constraints
        )

    def is_among(self, name: str, names: Iterable[str]) -> bool:
        return bool(pair_names([name], list(names), self.aliases))

    def require_known_constraints(self, structures: list[str]) -> None:
        """A constraint on a misspelt name would never be tested, and would look passed.

        A name that the aliases know is no slip: these patients lack that structure.
        """
        mistakes = [
            f"The constraints name {name}, which is no structure here; {suggest(name, structures)}"
            for name in self.constraints
            if not (self.is_among(name, structures) or self.aliases.known_name(name))
        ]
        if mistakes:
            raise ConfigError(mistakes)

    def constraints_on(self, name: str) -> list[Constraint]:
        return [
            c
            for own, each in self.constraints.items()
            if self.is_among(own, [name])
            for c in each
        ]


@dataclass(frozen=True)
class Picture:
    """The slice on which two masks differ most."""

    auto: np.ndarray
    reference: np.ndarray
    values: np.ndarray | None
    aspect: float


@dataclass(frozen=True)
class Comparison:
    case: str
    structure: str  # the reference's own name
    auto_structure: str | None
    group: str  # the name under which cases are pooled
    agreement: Agreement
    picture: Picture | None
    dose: dict[str, float] = field(default_factory=dict)
    curves: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    verdicts: dict[str, tuple[bool | None, bool]] = field(
        default_factory=dict
    )  # auto, reference

    @property
    def disagreements(self) -> list[str]:
        words = {True: "passes", False: "fails", None: "is missing"}
        return [
            f"{text}: automatic {words[a]}, reference {words[r]}"
            for text, (a, r) in self.verdicts.items()
            if a != r
        ]

    def row(self) -> dict[str, Any]:
        names = {
            "case": self.case,
            "structure": self.structure,
            "auto_structure": self.auto_structure,
        }
        verdicts = [
            {"constraint": t, "auto": a, "reference": r}
            for t, (a, r) in self.verdicts.items()
        ]
        checked = (
            {"constraints": verdicts, "disagreements": "; ".join(self.disagreements)}
            if verdicts
            else {}
        )
        return names | asdict(self.agreement) | self.dose | checked


def pair_names(
    references: list[str], autos: list[str], aliases: Aliases
) -> dict[str, str]:
    """One to one: equal names first, then those equal but for case and separators, then aliases."""
    pairs: dict[str, str] = {}
    keys: list[Callable[[str], str | None]] = [str, spelling_key, aliases.known_name]
    for key in keys:
        free = {
            key(auto): auto for auto in reversed(autos) if auto not in pairs.values()
        }
        for name in references:
            if name not in pairs and (own := key(name)) and own in free:
                pairs[name] = free.pop(own)
    return pairs


def compare(
    auto: Drawing,
    reference: Drawing,
    options: Options,
    images: Volume | None = None,
    dose: Dose | None = None,
) -> list[Comparison]:
    """One for every reference structure. One without a partner is a miss."""
    canvas = Canvas([reference, auto], images.geometry if images else None)
    own_canvas = {
        drawing: Canvas([drawing])
        for drawing in (auto, reference)
        if dose and drawing.rois
    }
    pairs, comparisons = (
        pair_names(list(reference.rois), list(auto.rois), options.aliases),
        [],
    )
    for name, roi in reference.rois.items():
        partner = pairs.get(name)
        grid = canvas.grid_for([roi, auto.rois[partner]] if partner else [roi])
        masks = (
            canvas.fill(auto, partner, grid) if partner else Mask.empty(grid),
            canvas.fill(reference, name, grid),
        )
        if options.is_among(name, options.common_slices):
            masks = on_common_slices(*masks)
        by_dose = {}
        if dose and (theirs := dvh_of(reference, name, dose, own_canvas[reference])):
            ours = dvh_of(auto, partner, dose, own_canvas[auto]) if partner else None
            by_dose = _by_dose(ours, theirs, options.constraints_on(name), options)
        group = options.aliases.known_name(partner or name) or spelling_key(name)
        scores = agreement(*masks, options.tolerance_mm)
        picture = _picture(*masks, images) if all(masks) else None
        comparisons.append(
            Comparison(
                reference.patient_id, name, partner, group, scores, picture, **by_dose
            )
        )
    return comparisons


def _by_dose(
    auto: Dvh | None, reference: Dvh, constraints: list[Constraint], options: Options
) -> dict[str, Any]:
    dvhs = {"auto": auto, "reference": reference} if auto else {"reference": reference}
    summaries = {
        side: dvh.summary(list(options.dose_metrics)) for side, dvh in dvhs.items()
    }
    if auto:
        summaries["difference"] = {
            k: v - summaries["reference"][k] for k, v in summaries["auto"].items()
        }
    levels = np.linspace(
        0, 1.02 * max(dvh.dose_gy[0] for dvh in dvhs.values()), DVH_LEVELS
    )
    values = {
        f"{side}_{key}": value
        for side, own in summaries.items()
        for key, value in own.items()
    }
    return {
        "dose": values
        | {"outside_dose_cc": max(dvh.outside_cc for dvh in dvhs.values())},
        "curves": {
            side: (levels, dvh.percent_above(levels)) for side, dvh in dvhs.items()
        },
        "verdicts": {
            c.text: (c.is_met(auto) if auto else None, c.is_met(reference))
            for c in constraints
        },
    }


def _picture(auto: Mask, reference: Mask, images: Volume | None) -> Picture:
    grid, either = auto.geometry, auto | reference
    z = either.box[0].start + int(
        (auto.within(either.box) ^ reference.within(either.box))
        .sum(axis=(1, 2))
        .argmax()
    )
    margins = (
        (_PICTURE_MARGIN_MM / np.array(grid.pixel_spacing_mm)).astype(int).tolist()
    )
    box = either.box.with_side(0, slice(z, z + 1))
    box = box.grown((0, *margins)).clipped_to(grid.shape)
    values = images.values_zyx[box][0].copy() if images else None
    return Picture(
        auto.within(box)[0],
        reference.within(box)[0],
        values,
        grid.pixel_spacing_mm[0] / grid.pixel_spacing_mm[1],
    )


def _as_tuple(texts: Iterable[str]) -> tuple[str, ...]:
    """A single text is one item, and not a row of letters."""
    return (texts,) if isinstance(texts, str) else tuple(texts)
