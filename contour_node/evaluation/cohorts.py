"""Evaluating many cases: two folders of structure sets, or a template on approved cases."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from rich.console import Console
from rich.progress import track

from contour_node.config.settings import Settings
from contour_node.config.templates import Template
from contour_node.dicom.series import Series, assemble_series
from contour_node.dicom.structure_set import Dialect
from contour_node.errors import ContourNodeError, HoldError
from contour_node.evaluation.cases import (
    CaseFiles,
    files_in,
    gather,
    structure_sets_by_frame,
)
from contour_node.evaluation.comparison import Comparison, Options, compare
from contour_node.evaluation.drawings import Drawing


@dataclass
class Cohort:
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def evaluate_files(
    auto: Path,
    reference: Path,
    images: Path | None,
    doses: Path | None,
    options: Options,
) -> Cohort:
    cases, autos = (
        gather(reference, images, doses),
        structure_sets_by_frame(files_in(auto), auto),
    )
    if not cases.keys() & autos.keys():
        raise ContourNodeError(
            f"{auto} and {reference} are in different frames of reference."
        )

    def drawing_for(frame: str, _series: Series | None) -> Drawing:
        if frame not in autos:
            raise HoldError("There is no automatic structure set.")
        return Drawing.read(autos[frame].path)

    cohort = _evaluate(cases, drawing_for, options)
    cohort.notes += [
        f"{autos[frame].path} has no reference."
        for frame in autos.keys() - cases.keys()
    ]
    return cohort


def evaluate_template(
    folder: Path, template: Template, settings: Settings, options: Options
) -> Cohort:
    """By way of the encoded RTSTRUCT, so that what is judged is what would be sent."""
    from contour_node.dicom.rtstruct_writer import write_rtstruct  # noqa: PLC0415
    from contour_node.pipeline import Pipeline  # noqa: PLC0415 - comparing files needs none of it

    pipeline = Pipeline(settings.models, settings.node.device)

    def drawing_for(_frame: str, series: Series | None) -> Drawing:
        assert series is not None
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(
                write_rtstruct(pipeline.contour(series, template), Dialect()).content
            )
            return Drawing.read(Path(file.name))

    return _evaluate(gather(folder, folder, folder), drawing_for, options)


def _evaluate(
    cases: dict[str, CaseFiles],
    drawing_for: Callable[[str, Series | None], Drawing],
    options: Options,
) -> Cohort:
    """A case without a result counts as a miss of all its structures."""
    cohort, unused = Cohort(), set[str]()
    console = Console(stderr=True)
    for frame, case in track(
        cases.items(),
        "Evaluating",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ):
        reference = Drawing.read(case.reference.path)
        series = (
            assemble_series(case.images, accept_lossy=True) if case.images else None
        )
        try:
            auto = drawing_for(frame, series)
        except HoldError as error:
            auto = replace(reference, rois={})
            cohort.notes.append(f"{reference.patient_id} counts as missed: {error}")
        own = compare(
            auto, reference, options, series.volume if series else None, case.dose()
        )
        unused |= set(auto.rois) - {each.auto_structure for each in own}
        cohort.comparisons += own
    if unused := unused - {each.auto_structure for each in cohort.comparisons}:
        cohort.notes.append(f"In no reference: {', '.join(sorted(unused))}.")
    if outside := {
        each.structure
        for each in cohort.comparisons
        if each.dose.get("outside_dose_cc")
    }:
        cohort.notes.append(
            f"Partly off the dose grid, which counts as 0 Gy: {', '.join(sorted(outside))}."
        )
    structures = {each.structure for each in cohort.comparisons}
    options.require_known_constraints(sorted(structures))
    if idle := [
        name
        for name in (*options.constraints, *options.common_slices)
        if not options.is_among(name, structures)
    ]:
        cohort.notes.append(
            f"Named in the options, and in no reference: {', '.join(idle)}."
        )
    if options.constraints and (
        undosed := {each.case for each in cohort.comparisons if not each.dose}
    ):
        cases_text = ", ".join(sorted(undosed))
        cohort.notes.append(
            f"Constraints were NOT TESTED where there is no dose: {cases_text}."
        )
    return cohort
