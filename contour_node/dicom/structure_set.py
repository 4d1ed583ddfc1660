"""The result of contouring, before it is encoded for any destination."""

from dataclasses import dataclass, field
from typing import Literal

from contour_node.core.mask import Mask
from contour_node.dicom.series import Series
from contour_node.structures.nomenclature import Term
from contour_node.structures.tracing import Holes

CodeScheme = Literal["fma", "sct", "none"]


@dataclass(frozen=True)
class Structure:
    name: str
    mask: Mask
    term: Term
    made_by: str
    warnings: tuple[str, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class StructureSet:
    series: Series
    template: str
    structures: tuple[
        Structure, ...
    ]  # empty ones too: they are reported, and not written
    models: tuple[str, ...] = ()  # name, version and weight hash of each
    replaces_uid: str = ""
    commissioning: str = ""
    doubts: tuple[str, ...] = ()  # about whether the scan is whole

    @property
    def drawn(self) -> list[Structure]:
        return [structure for structure in self.structures if structure.mask]

    @property
    def warnings(self) -> list[str]:
        """Those about empty structures come last, since a large template can have a hundred."""
        ordered = sorted(self.structures, key=lambda each: not each.mask)
        own = [
            f"{each.name} {warning}" for each in ordered for warning in each.warnings
        ]
        return [*self.doubts, *own]

    @property
    def notes(self) -> list[str]:
        """Where this goes beyond the IHE-RO profile that planning systems are tested against."""
        character_set = self.series.images[0].text("SpecificCharacterSet")
        beyond = {
            "contours are not in the axial plane": not self.series.geometry.is_axial,
            "the character set is not Latin-1": character_set
            not in ("", "ISO_IR 100", "ISO_IR 6"),
        }
        return [note for note, applies in beyond.items() if applies]


@dataclass(frozen=True)
class Dialect:
    """How one destination wants its structure sets written."""

    holes: Holes = "keyhole"
    codes: CodeScheme = "fma"
    renames: dict[str, str] = field(
        default_factory=dict, hash=False
    )  # from ours, in lower case

    def name_for(self, name: str) -> str:
        return self.renames.get(name.lower(), name)
