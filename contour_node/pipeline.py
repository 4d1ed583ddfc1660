"""From a case and a template to a structure set.

The steps are providers, formulas and checks. None of them knows a file format, a
database or a socket.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from contour_node.anatomy.body import find_body
from contour_node.core.case import Case
from contour_node.core.mask import Mask
from contour_node.core.progress import Progress, ignore_progress
from contour_node.errors import HoldError
from contour_node.inference.passes import Passes
from contour_node.models.installed import Model, Models
from contour_node.structures.checks import findings, require_right_side
from contour_node.structures.structure_set import Structure, StructureSet
from contour_node.templates.calculator import Calculator
from contour_node.templates.providers import (
    ImageProvider,
    ModelProvider,
    Provided,
    Provider,
    require_suitable_scan,
)
from contour_node.templates.template import IMAGE, Entry, Template

if TYPE_CHECKING:
    from contour_node.inference.engine import Engine


class Pipeline:
    """Contours one case after another, and keeps its networks loaded between them."""

    def __init__(
        self,
        models: Models,
        device: str,
        progress: Progress = ignore_progress,
    ) -> None:
        self._models = models
        self._device = device
        self._progress = progress
        self._engine: Engine | None = None

    @property
    def engine(self) -> Engine:
        """Made at its first use, so that a template without models needs no torch."""
        if self._engine is None:
            from contour_node.inference.engine import Engine  # noqa: PLC0415

            self._engine = Engine(self._device, self._progress)
        return self._engine

    @property
    def device_in_use(self) -> str:
        if self._engine is None:
            return "cpu"
        return str(self._engine.device)

    def load_models(self, template: Template) -> None:
        for name in self._models.needed_by(template.model_names):
            self.engine.load(self._models.get(name))

    def contour(self, case: Case, template: Template) -> StructureSet:
        """Draw a template's structures, or raise HoldError if they cannot be trusted."""
        models = {name: self._models.get(name) for name in template.model_names}
        _require_right_modality(case, template)
        for model in models.values():
            require_suitable_scan(case, model)
        body = find_body(case.reference)
        if not body:
            raise HoldError("No patient was found in the images.")

        providers = self._providers(case, body, models)
        provided = {
            name: providers[name].provide(labels)
            for name, labels in template.labels_by_provider().items()
        }
        calculator = Calculator(template, provided, body)
        structure_set = StructureSet(
            template=template.name,
            structures=_checked_structures(template, calculator, body),
            models=tuple(str(model) for model in models.values()),
        )
        _require_something_found(structure_set, [provided[name] for name in models])
        return structure_set

    def _providers(
        self,
        case: Case,
        body: Mask,
        models: dict[str, Model],
    ) -> dict[str, Provider]:
        """The providers for one case, by the name that a formula gives them."""
        providers: dict[str, Provider] = {IMAGE: ImageProvider(case, body)}
        if models:
            passes = Passes(self.engine, self._models, case.reference, body)
            for name, model in models.items():
                providers[name] = ModelProvider(model, passes)
        return providers


def _require_right_modality(case: Case, template: Template) -> None:
    modality = case.reference.modality
    if template.modality and template.modality != modality:
        raise HoldError(
            f"The series is {modality}, and {template.name} is for {template.modality}."
        )


def _checked_structures(
    template: Template,
    calculator: Calculator,
    body: Mask,
) -> tuple[Structure, ...]:
    masks = {entry.name: calculator.mask_of(entry) for entry in template.sent}
    for entry in template.sent:
        if "side" not in entry.skipped_checks:
            require_right_side(entry.name, masks, body)
    return tuple(_structure(entry, calculator, body) for entry in template.sent)


def _structure(entry: Entry, calculator: Calculator, body: Mask) -> Structure:
    mask = calculator.mask_of(entry)
    makers = {source.made_by for source in calculator.sources_of(entry)}
    made_by = ", ".join(sorted(makers))
    # A model's limits apply to its own labels, and not to what a formula makes of them.
    label = calculator.plain_source_of(entry) or Provided(mask, made_by)

    warnings = list(findings(mask, body, label.volume_range_cc, entry.skipped_checks))
    confidence = label.confidence
    if mask and confidence and confidence < (label.low_confidence or 0):
        warnings.append(f"has a low confidence of {confidence:.2f}")
    return Structure(
        name=entry.name,
        mask=mask,
        term=entry.term,
        made_by=made_by,
        warnings=tuple(warnings),
        confidence=confidence,
    )


def _require_something_found(
    structure_set: StructureSet,
    by_models: list[dict[str, Provided]],
) -> None:
    """A body outline alone is no result for a template that asks models for organs."""
    organs = [label.mask for labels in by_models for label in labels.values()]
    models_found_nothing = bool(organs) and not any(organs)
    if models_found_nothing or not structure_set.drawn:
        raise HoldError(
            f"None of the structures of {structure_set.template} was found: "
            "check that the series shows that part of the body."
        )
