"""A template: which structures to draw, from what, and how they are shown."""

from dataclasses import dataclass

from contour_node.core.modality import Modality
from contour_node.structures.nomenclature import Check, Term
from contour_node.templates.formulas import Expression, Name, names_in
from contour_node.templates.offers import models_behind


@dataclass(frozen=True)
class Entry:
    """One `structure.NAME = formula` line, or one `helper.NAME`, which is not sent."""

    name: str
    expression: Expression
    term: Term
    location: str = ""  # the file and section in which it was typed, for messages
    is_sent: bool = True
    skipped_checks: frozenset[Check] = frozenset()

    @property
    def key(self) -> str:
        """Its key in an INI file."""
        prefix = "structure" if self.is_sent else "helper"
        return f"{prefix}.{self.name}"


@dataclass(frozen=True)
class Template:
    name: str
    modality: Modality | None  # of the one scan that it needs; None if any will do
    # By name in lower case. Each entry comes after those that it is made from.
    entries: dict[str, Entry]

    @property
    def sent(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.is_sent]

    def provided_names(self, entry: Entry) -> list[Name]:
        """The labels of providers that an entry is made from, at any remove."""
        waiting = list(names_in(entry.expression))
        seen: dict[Name, None] = {}  # a set that keeps its order
        while waiting:
            name = waiting.pop()
            if name in seen:
                continue
            seen[name] = None
            other = self.entries.get(name.label.lower())
            if other and not name.provider:
                waiting += names_in(other.expression)
        return [name for name in seen if name.provider]

    def labels_by_provider(self) -> dict[str, set[str]]:
        """The labels, in lower case, that the sent structures need of each provider."""
        wanted: dict[str, set[str]] = {}
        for entry in self.sent:
            for name in self.provided_names(entry):
                labels = wanted.setdefault(name.provider, set())
                labels.add(name.label.lower())
        return wanted

    @property
    def model_names(self) -> list[str]:
        return models_behind(self.labels_by_provider(), self.modality)
