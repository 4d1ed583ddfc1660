"""The dose-volume histograms of all the structures in one structure set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from contour_node.dicom.dose import Dose
from contour_node.evaluation.drawings import Canvas, Drawing
from contour_node.evaluation.dvh import Dvh, dvh_of
from contour_node.evaluation.options import Options


@dataclass(frozen=True, eq=False, repr=False)
class DvhTable(Mapping[str, Dvh]):
    """The dose-volume histograms of one structure set, read like a dict.

    It has a `Dvh` for each structure that encloses something, under the name in the
    structure set: `table["Heart"].value("Dmean")`.
    """

    histograms: dict[str, Dvh]
    options: Options

    def __getitem__(self, name: str) -> Dvh:
        return self.histograms[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.histograms)

    def __len__(self) -> int:
        return len(self.histograms)

    def __repr__(self) -> str:
        return f"<DvhTable of {', '.join(self)}>"

    @property
    def warnings(self) -> list[str]:
        """A sentence for each structure that has constraints, but no histogram."""
        return [
            f"The constraints on {name} were NOT TESTED: it is not drawn here."
            for name in self.options.constraints
            if not self.options.is_among(name, self)
        ]

    def rows(self) -> list[dict[str, Any]]:
        """Give a dict of figures for each structure, ready for `pandas.DataFrame`.

        These are the rows that `contour-node dvh --json` prints. Each has "structure",
        "volume_cc", the metrics (such as "dmean_gy" and "d95_gy"), "outside_dose_cc",
        and under "fails" the constraints that are not met.
        """
        return [self._row(name) for name in self]

    def _row(self, name: str) -> dict[str, Any]:
        histogram = self[name]
        failed = [
            constraint.text
            for constraint in self.options.constraints_on(name)
            if not constraint.is_met(histogram)
        ]
        return {
            "structure": name,
            "volume_cc": histogram.volume_cc,
            **histogram.summary(self.options.dose_metrics),
            "outside_dose_cc": histogram.outside_cc,
            "fails": "; ".join(failed),
        }


def dvh_table(drawing: Drawing, dose: Dose, options: Options) -> DvhTable:
    """Work out the histogram of each structure in a drawing."""
    options.require_known_constraints(list(drawing.rois))
    canvas = Canvas([drawing])
    histograms = {}
    for name in drawing.rois:
        histogram = dvh_of(drawing, name, dose, canvas)
        if histogram:
            histograms[name] = histogram
    return DvhTable(histograms, options)
