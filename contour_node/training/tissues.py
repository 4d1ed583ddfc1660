"""Reading `tissues.ini`.

It says what the values in a folder's label maps mean, and how bright each may be.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from contour_node.config.ini import Section, read_sections, split_list, suggest
from contour_node.config.sections import Keys, read_keys
from contour_node.core.geometry import Floats
from contour_node.errors import ConfigError

TISSUES_FILE = "tissues.ini"
AIR_LABEL = 0

_AIR_ROW = 0
_LABEL = re.compile(r"0*[1-9]\d{0,5}")  # from 1 to 999999
_NUMBER = r"(\d*\.?\d+)"
_RANGE = re.compile(rf"{_NUMBER}\s*to\s*{_NUMBER}")


class _TissueKeys(Keys):
    labels: str = Field(description="Its values in the label maps.")
    texture: float = Field(0.05, ge=0, le=2)
    lesions: bool = False


@dataclass(frozen=True)
class Tissues:
    """What the file says. Each array has a row for air, then one for each tissue."""

    structures: dict[str, list[int]]  # the labels that each structure is made of
    row_of_label: dict[int, int]
    brightness: dict[str, Floats]  # by contrast; a row has the lowest and the highest
    texture: Floats  # how uneven a tissue is, as a share of its brightness
    has_lesions: np.ndarray


def read_tissues(path: Path) -> Tissues:
    """Read the file, and report all of its mistakes at once."""
    mistakes: list[str] = []
    sections = read_sections(path, mistakes)

    structures: dict[str, list[int]] = {}
    tissues: list[_TissueKeys] = []
    row_of_label = {AIR_LABEL: _AIR_ROW}
    for section in sections:
        _refuse_hidden_labels(section)
        if section.kind == "structures":
            for name, text in section.values.items():
                structures[name] = _read_labels(section, name, text)
        elif section.kind == "tissue":
            _add_tissue(section, tissues, row_of_label)
        else:
            suggestion = suggest(section.kind, ["tissue", "structures"])
            section.complain("", f"unknown; {suggestion}")

    tissue_sections = [section for section in sections if section.kind == "tissue"]
    brightness = _read_brightness(tissue_sections)
    if not structures or not brightness:
        mistakes.append(
            f"{path}: it needs [structures], and a [tissue:NAME] with a brightness."
        )
    if mistakes:
        raise ConfigError(mistakes)
    _require_known_labels(structures, row_of_label, path)

    textures = [tissue.texture for tissue in tissues]
    lesions = [tissue.lesions for tissue in tissues]
    return Tissues(
        structures=structures,
        row_of_label=row_of_label,
        brightness=brightness,
        texture=np.array([0, *textures]),
        has_lesions=np.array([False, *lesions]),
    )


def _refuse_hidden_labels(section: Section) -> None:
    """Complain of labels behind a semicolon, which would be lost as a comment."""
    for key in section.values:
        if section.kind == "structures" or key.lower() == "labels":
            section.refuse_hidden_item(key, str.isdecimal)


def _add_tissue(
    section: Section, tissues: list[_TissueKeys], row_of_label: dict[int, int]
) -> None:
    tissue = read_keys(section, _TissueKeys)
    if tissue is None:
        return
    tissues.append(tissue)
    row = len(tissues)  # air has the row before the first tissue
    for label in _read_labels(section, "labels", tissue.labels):
        if label not in row_of_label:
            row_of_label[label] = row
        elif row_of_label[label] != row:
            section.complain("labels", f"{label} is in another tissue too; keep one.")


def _read_labels(section: Section, key: str, text: str) -> list[int]:
    items = split_list(text)
    are_labels = all(_LABEL.fullmatch(item) for item in items)
    if items and are_labels:
        return [int(item) for item in items]
    section.complain(
        key, "give whole numbers above 0, with commas between them; 0 is air."
    )
    return []


def _read_brightness(sections: list[Section]) -> dict[str, Floats]:
    """Make a table for each contrast. If one tissue names a contrast, all must."""
    rows = len(sections) + 1
    tables = {}
    for section in sections:
        for contrast in _typed_ranges(section):
            tables[contrast] = np.zeros((rows, 2))

    for row, section in enumerate(sections, start=1):
        section.allow_prefixes("brightness")
        typed = _typed_ranges(section)
        for contrast, table in tables.items():
            ends = _RANGE.fullmatch(typed.get(contrast, ""))
            if ends:
                table[row] = sorted(float(end) for end in ends.groups())
            else:
                key = f"brightness.{contrast}"
                section.complain(key, "give a range, such as 0.5 to 0.8.")
    return tables


def _typed_ranges(section: Section) -> dict[str, str]:
    """Return the text of each `brightness.NAME` key, by the name in capitals."""
    typed = section.dotted("brightness")
    return {contrast.upper(): text.lower() for contrast, text in typed.items()}


def _require_known_labels(
    structures: dict[str, list[int]], row_of_label: dict[int, int], path: Path
) -> None:
    for name, labels in structures.items():
        unknown = set(labels) - set(row_of_label)
        if unknown:
            mistake = f"{path}: [structures] {name}: {min(unknown)} is in no tissue."
            raise ConfigError([mistake])
