"""What a user may choose about an evaluation."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from contour_node.config.ini import suggest
from contour_node.errors import ConfigError, ContourNodeError
from contour_node.evaluation.constraints import Constraint, read_constraints
from contour_node.evaluation.dvh import parse_metric
from contour_node.evaluation.metrics import DEFAULT_TOLERANCE_MM
from contour_node.evaluation.names import pair_names
from contour_node.structures.aliases import Aliases


@dataclass(frozen=True)
class Options:
    """How structures are paired by name, and what is measured on them.

    Attributes:
        aliases: Other spellings of the structures' names.
        tolerance_mm: The tolerance for the surface Dice and the added path length.
        common_slices: Structures to compare only on the slices where both are drawn.
        dose_metrics: Dose metrics beyond the standard ones, such as "V20Gy".
        constraints: The dose constraints to test, by structure name.
    """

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
    ) -> Options:
        """Take options from a user, and refuse a mistake before any work is done."""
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
            aliases=aliases,
            tolerance_mm=tolerance_mm,
            common_slices=_as_tuple(common_slices),
            dose_metrics=metrics,
            constraints=constraints,
        )

    def is_among(self, name: str, names: Iterable[str]) -> bool:
        """Whether one of the names means the same structure, however it is spelt."""
        pairs = pair_names([name], list(names), self.aliases)
        return name in pairs

    def require_known_constraints(self, structures: list[str]) -> None:
        """Refuse a constraint on a misspelt name: never tested, it would look passed.

        A name that the aliases know is no slip: these patients lack that structure.
        """
        mistakes = []
        for name in self.constraints:
            if self.is_among(name, structures) or self.aliases.known_name(name):
                continue
            advice = suggest(name, structures)
            mistakes.append(
                f"The constraints name {name}, which is no structure here; {advice}"
            )
        if mistakes:
            raise ConfigError(mistakes)

    def constraints_on(self, structure: str) -> list[Constraint]:
        """Collect a structure's constraints, under any spelling of its name."""
        matching = []
        for name, constraints in self.constraints.items():
            if self.is_among(name, [structure]):
                matching += constraints
        return matching


def _as_tuple(texts: Iterable[str]) -> tuple[str, ...]:
    """A single text is one item, and not a row of letters."""
    if isinstance(texts, str):
        return (texts,)
    return tuple(texts)
