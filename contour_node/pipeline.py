"""From a series and a template to a structure set. Knows no database and no socket."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce
from operator import and_, or_, sub
from typing import TYPE_CHECKING

from contour_node.anatomy.body import find_body
from contour_node.anatomy.bone import find_bone
from contour_node.anatomy.lungs import find_lungs
from contour_node.config.templates import IMAGE, Entry, Template
from contour_node.core.mask import Mask
from contour_node.core.volume import Volume
from contour_node.dicom.series import Series
from contour_node.dicom.structure_set import Structure, StructureSet
from contour_node.errors import HoldError
from contour_node.inference.guard import require_known_anatomy
from contour_node.inference.passes import Passes
from contour_node.models.installed import Model, Models
from contour_node.models.manifest import Label
from contour_node.structures import cleaning, margins
from contour_node.structures.checks import findings, require_right_side
from contour_node.templates.formulas import Expression, Name, Operation

if TYPE_CHECKING:
    from contour_node.inference.engine import Engine

_BOOLEANS = {"union": or_, "intersection": and_, "difference": sub}


class Pipeline:
    """Keeps its networks loaded from one series to the next."""

    def __init__(
        self,
        models: Models,
        device: str,
        report: Callable[[str, float], None] | None = None,
    ) -> None:
        self._models, self._device, self._report = models, device, report

    @cached_property
    def engine(self) -> Engine:
        from contour_node.inference.engine import Engine  # noqa: PLC0415 - `body` needs no torch

        return Engine(self._device, self._report)

    @property
    def device_in_use(self) -> str:
        return str(self.engine.device) if "engine" in vars(self) else "cpu"

    def load_models(self, template: Template) -> None:
        for name in self._models.needed_by(template.labels_by_model()):
            self.engine.load(self._models.get(name))

    def contour(self, series: Series, template: Template) -> StructureSet:
        """Raises HoldError where the result could not be trusted."""
        volume, wanted = series.volume, template.labels_by_model()
        if template.modality not in (None, volume.modality):
            raise HoldError(
                f"The series is {volume.modality}, and {template.name} is for {template.modality}."
            )
        models = {name: self._models.get(name) for name in wanted}
        for model in models.values():
            _require_in_range(volume, model)
        drawing = _Drawing(volume, template)
        if models:
            passes = Passes(self.engine, self._models, volume, drawing.body)
            for name, model in models.items():
                found = passes.segment(model, wanted[name])
                require_known_anatomy(model.manifest, found)
                for label, each in found.items():
                    drawing.labels[name, label.lower()] = each.mask
                    drawing.confidence[name, label.lower()] = each.confidence
        structures = _checked(drawing, template, models)
        by_model = [
            mask for (source, _), mask in drawing.labels.items() if source in models
        ]
        if not any(s.mask for s in structures) or (by_model and not any(by_model)):
            raise HoldError(
                f"None of the structures of {template.name} was found: "
                "check that the series shows that part of the body."
            )
        return StructureSet(
            series, template.name, structures, tuple(map(str, models.values()))
        )


class _Drawing:
    """Works out the formulas of a template on one volume, each part once."""

    def __init__(self, volume: Volume, template: Template) -> None:
        self._volume, self._template = volume, template
        self.body = find_body(volume)
        if not self.body:
            raise HoldError("No patient was found in the images.")
        self.labels = {(IMAGE, "body"): self.body}
        self.confidence: dict[tuple[str, str], float | None] = {}

    def evaluate(self, expression: Expression) -> Mask:
        if isinstance(expression, Operation):
            return self._apply(
                expression, [self.evaluate(each) for each in expression.operands]
            )
        key = expression.source, expression.label.lower()
        if key not in self.labels:
            if expression.source:
                self._find_in_image(expression)
            else:
                self.labels[key] = self.evaluate(
                    self._template.entries[key[1]].expression
                )
        return self.labels[key]

    def _find_in_image(self, name: Name) -> None:
        if self._volume.modality != "CT":
            raise HoldError(
                f"{name.label} is found by its Hounsfield units, so it needs a CT."
            )
        if name.label.lower() == "bone":
            self.labels[IMAGE, "bone"] = find_bone(self._volume, self.body)
        else:
            lungs = find_lungs(self._volume, self.body)
            self.labels[IMAGE, "lung_l"], self.labels[IMAGE, "lung_r"] = lungs

    def _apply(self, operation: Operation, masks: list[Mask]) -> Mask:
        if operation.function in _BOOLEANS:
            return reduce(_BOOLEANS[operation.function], masks)
        if operation.margin:
            move = margins.expand if operation.function == "expand" else margins.shrink
            return move(masks[0], operation.margin)
        functions: dict[str, Callable[[Mask], Mask]] = {
            "largest": cleaning.largest_component,
            "fill_holes": cleaning.fill_holes,
            "left": lambda mask: cleaning.one_side(mask, self.body, "L"),
            "right": lambda mask: cleaning.one_side(mask, self.body, "R"),
        }
        return functions[operation.function](masks[0])


def _require_in_range(volume: Volume, model: Model) -> None:
    manifest, grid = model.manifest, volume.geometry
    if volume.modality != manifest.modality:
        raise HoldError(
            f"The series is {volume.modality}, and {manifest.name} is for {manifest.modality}."
        )
    limits_mm = [
        manifest.max_spacing_mm[2 - abs(axis).argmax()] for axis in grid.directions_zyx
    ]
    steps_mm = (grid.slab_mm.max(), *grid.pixel_spacing_mm)
    for what, step, limit in zip(
        ("slice", "pixel", "pixel"), steps_mm, limits_mm, strict=True
    ):
        if step > limit + 0.01:
            raise HoldError(
                f"The {what} spacing is {step:.1f} mm, and model {manifest.name} needs "
                f"{limit:g} mm or finer: send a finer reconstruction."
            )


def _checked(
    drawing: _Drawing, template: Template, models: dict[str, Model]
) -> tuple[Structure, ...]:
    masks = {entry.name: drawing.evaluate(Name(entry.name)) for entry in template.sent}
    structures = []
    for entry in template.sent:
        if "side" not in entry.skipped_checks:
            require_right_side(entry.name, masks, drawing.body)
        mask, sources = (
            masks[entry.name],
            {leaf.source for leaf in template.leaves(entry)},
        )
        made_by = ", ".join(
            sorted(str(models.get(each, "image processing")) for each in sources)
        )
        label, confidence = _model_label(entry, models, drawing)
        warnings = list(
            findings(mask, drawing.body, label.volume_range_cc, entry.skipped_checks)
        )
        if mask and confidence and confidence < (label.low_confidence or 0):
            warnings.append(f"has a low confidence of {confidence:.2f}")
        structures.append(
            Structure(
                entry.name, mask, entry.term, made_by, tuple(warnings), confidence
            )
        )
    return tuple(structures)


def _model_label(
    entry: Entry, models: dict[str, Model], drawing: _Drawing
) -> tuple[Label, float | None]:
    """What a model knows of a structure that is one of its labels, as it is or tidied."""
    name = entry.expression
    while isinstance(name, Operation) and name.function in ("largest", "fill_holes"):
        name = name.operands[0]
    if isinstance(name, Name) and name.source in models:
        label = models[name.source].manifest.label(name.label)
        return label, drawing.confidence[name.source, name.label.lower()]
    return Label(name=entry.name), None
