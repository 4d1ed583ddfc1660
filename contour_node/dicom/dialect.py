"""The ways of writing a structure set in which planning systems differ."""

from dataclasses import dataclass, field
from typing import Literal

from contour_node.structures.tracing import Holes

CodeScheme = Literal["fma", "sct", "none"]


@dataclass(frozen=True)
class Dialect:
    """How one destination wants its structure sets written."""

    holes: Holes = "keyhole"
    codes: CodeScheme = "fma"
    # The destination's own names, by our name in lower case.
    renames: dict[str, str] = field(default_factory=dict, hash=False)

    def name_for(self, name: str) -> str:
        """The name that this destination wants for one of our structures."""
        return self.renames.get(name.lower(), name)
