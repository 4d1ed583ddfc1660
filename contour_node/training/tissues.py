"""`tissues.ini`: what the values of a folder's label maps mean, and how bright each may be."""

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
_NUMBER = r"(\d*\.?\d+)"


class _TissueKeys(Keys):
    labels: str = Field(description="Its values in the label maps.")
    texture: float = Field(0.05, ge=0, le=2)
    lesions: bool = False


@dataclass(frozen=True)
class Tissues:
    """Arrays have a row for each tissue, after one for air."""

    structures: dict[str, list[int]]
    row_of_label: dict[int, int]
    brightness: dict[str, Floats]  # by contrast: the lowest and the highest
    texture: Floats
    has_lesions: np.ndarray


def read_tissues(path: Path) -> Tissues:
    mistakes: list[str] = []
    tissues, structures, rows = [], dict[str, list[int]](), {0: 0}
    for section in (sections := read_sections(path, mistakes)):
        for key in section.values:
            if section.kind == "structures" or key.lower() == "labels":
                section.refuse_hidden_item(key, str.isdecimal)
        if section.kind == "structures":
            structures |= {
                name: _labels(section, name, v) for name, v in section.values.items()
            }
        elif section.kind != "tissue":
            section.complain(
                "", f"unknown; {suggest(section.kind, ['tissue', 'structures'])}"
            )
        elif keys := read_keys(section, _TissueKeys):
            tissues.append(keys)
            for label in _labels(section, "labels", keys.labels):
                if rows.setdefault(label, len(tissues)) != len(tissues):
                    section.complain(
                        "labels", f"{label} is in another tissue too; keep one."
                    )
    brightness = _brightness(
        [section for section in sections if section.kind == "tissue"]
    )
    if not (structures and brightness):
        mistakes.append(
            f"{path}: it needs [structures], and a [tissue:NAME] with a brightness."
        )
    for name, labels in structures.items():
        if not mistakes and (unknown := set(labels) - set(rows)):
            mistakes.append(
                f"{path}: [structures] {name}: {min(unknown)} is in no tissue."
            )
    if mistakes:
        raise ConfigError(mistakes)
    texture = np.array([0, *(keys.texture for keys in tissues)])
    has_lesions = np.array([False, *(keys.lesions for keys in tissues)])
    return Tissues(structures, rows, brightness, texture, has_lesions)


def _labels(section: Section, key: str, text: str) -> list[int]:
    items = split_list(text)
    if items and all(re.fullmatch(r"0*[1-9]\d{0,5}", item) for item in items):
        return list(map(int, items))
    section.complain(
        key, "give whole numbers above 0, with commas between them; 0 is air."
    )
    return []


def _brightness(sections: list[Section]) -> dict[str, Floats]:
    typed = [
        {name.upper(): text for name, text in s.dotted("brightness").items()}
        for s in sections
    ]
    ranges = {name: np.zeros((len(sections) + 1, 2)) for own in typed for name in own}
    for row, (section, own) in enumerate(zip(sections, typed, strict=True), start=1):
        section.allow_prefixes("brightness")
        for name, table in ranges.items():
            if ends := re.fullmatch(
                rf"{_NUMBER}\s*to\s*{_NUMBER}", own.get(name, "").lower()
            ):
                table[row] = sorted(map(float, ends.groups()))
            else:
                section.complain(
                    f"brightness.{name}", "give a range, such as 0.5 to 0.8."
                )
    return ranges
