"""Evaluating automatic contours on many cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from contour_node.core.progress import Progress
from contour_node.dicom.dose import read_dose
from contour_node.dicom.folder import Listing
from contour_node.dicom.series import Series, assemble_series
from contour_node.errors import ContourNodeError, HoldError
from contour_node.evaluation.cases import ReferenceCase, gather, structure_sets_by_frame
from contour_node.evaluation.comparison import Comparison, Options, compare
from contour_node.evaluation.drawings import Drawing
from contour_node.evaluation.reports import cohort_report, write_csv

# Gives the automatic contours for a frame of reference and its scan, or raises HoldError.
AutoContours = Callable[[str, Series | None], Drawing]


@dataclass(frozen=True)
class Evaluation:
    """A comparison for each reference structure of each case."""

    comparisons: list[Comparison]
    warnings: list[str]
    options: Options

    def rows(self) -> list[dict[str, Any]]:
        """The figures of each comparison, as `contour-node evaluate --json` prints them."""
        return [comparison.row() for comparison in self.comparisons]

    def save_csv(self, path: str | PathLike[str]) -> None:
        write_csv(self.rows(), Path(path))

    def save_report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file with the statistics and the pictures."""
        title = "Contour evaluation"
        report = cohort_report(title, self.comparisons, self.options, self.warnings)
        Path(path).write_text(report, "utf-8")


def evaluate_structure_sets(
    autos: Listing,
    references: Listing,
    images: Listing | None,
    doses: Listing | None,
    options: Options,
    progress: Progress,
) -> Evaluation:
    cases = gather(references, images, doses)
    auto_by_frame = structure_sets_by_frame(autos)
    if not cases.keys() & auto_by_frame.keys():
        raise ContourNodeError(
            f"{autos.name} and {references.name} are in different frames of reference."
        )

    def auto_contours(frame: str, _series: Series | None) -> Drawing:
        if frame not in auto_by_frame:
            raise HoldError("There is no automatic structure set.")
        return Drawing.of(auto_by_frame[frame])

    evaluation = evaluate_cases(cases, auto_contours, options, progress)
    for frame, rtstruct in auto_by_frame.items():
        if frame not in cases:
            evaluation.warnings.append(f"{rtstruct.name} has no reference.")
    return evaluation


def evaluate_cases(
    cases: dict[str, ReferenceCase],
    auto_contours: AutoContours,
    options: Options,
    progress: Progress,
) -> Evaluation:
    """A case without automatic contours counts as a miss of all its structures."""
    comparisons = []
    warnings = []
    auto_names: set[str] = set()
    for done, (frame, case) in enumerate(cases.items()):
        progress("Evaluating", done / len(cases))
        reference = Drawing.of(case.rtstruct)
        series = None
        if case.images:
            series = assemble_series(case.images, accept_lossy=True)
        try:
            auto = auto_contours(frame, series)
        except HoldError as error:
            auto = replace(reference, rois={})
            warnings.append(f"{reference.patient_id} counts as missed: {error}")
        auto_names.update(auto.rois)
        comparisons += compare(
            auto,
            reference,
            options,
            images=series.volume if series else None,
            dose=read_dose(case.rtdose) if case.rtdose else None,
        )
    structures = {comparison.structure for comparison in comparisons}
    options.require_known_constraints(sorted(structures))
    for what, names in _not_measured(comparisons, auto_names, options):
        if names:
            warnings.append(f"{what}: {', '.join(names)}.")
    return Evaluation(comparisons, warnings, options)


def _not_measured(
    comparisons: list[Comparison],
    auto_names: set[str],
    options: Options,
) -> Iterator[tuple[str, list[str]]]:
    """What a reader might wrongly take for measured: each kind, and the names of it."""
    paired = {each.auto_structure for each in comparisons}
    yield "In no reference", sorted(auto_names - paired)

    outside = {
        each.structure for each in comparisons if each.dose.get("outside_dose_cc")
    }
    yield "Partly off the dose grid, which counts as 0 Gy", sorted(outside)

    structures = {each.structure for each in comparisons}
    named = (*options.constraints, *options.common_slices)
    absent = [name for name in named if not options.is_among(name, structures)]
    yield "Named in the options, and in no reference", absent

    if options.constraints:
        without_dose = {each.case for each in comparisons if not each.dose}
        yield "Constraints were NOT TESTED where there is no dose", sorted(without_dose)
