"""The type, colour and codes that go with a TG-263 name."""

import colorsys
import csv
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast

from contour_node.structures.names import without_comment

RoiType = Literal[
    "EXTERNAL", "ORGAN", "AVOIDANCE", "GTV", "CTV", "PTV", "BOLUS", "CAVITY"
]
Check = Literal[
    "side",
    "empty",
    "gaps",
    "islands",
    "outside",
    "volume",
    "cut_off",
    "detached",
    "jumps",
    "short",
    "lower_end",
]
Color = tuple[int, int, int]

_TARGET_PREFIXES = ("gtv", "ctv", "ptv")
_PLANNING_RISK_VOLUME = "_prv"

_CHECKSUM_RANGE = 2**32
_SATURATION = 0.65
_BRIGHTNESS = 255


@dataclass(frozen=True)
class Term:
    """How a structure is classed, shown and coded in DICOM."""

    type: RoiType
    color: Color
    fma: str = ""  # its code in the Foundational Model of Anatomy, with the side
    sct: str = ""  # its code in SNOMED CT, without the side
    meaning: str = ""  # of the codes, in words


@cache
def terms() -> dict[str, Term]:
    """The terms in nomenclature.csv, by name in lower case."""
    path = Path(__file__).with_suffix(".csv")
    with path.open(newline="") as table:
        rows = list(csv.DictReader(table))
    return {row["name"].lower(): _term_in(row) for row in rows}


def term_for(name: str) -> Term:
    """Look a name up. One that is not listed gets a colour, but no code."""
    key = without_comment(name).lower()
    listed = terms()
    if key in listed:
        return listed[key]
    for prefix in _TARGET_PREFIXES:
        if key.startswith(prefix):
            return listed[prefix]

    color = _color_for(key)
    if _PLANNING_RISK_VOLUME in key:
        return Term("AVOIDANCE", color)
    return Term("ORGAN", color)


def _term_in(row: dict[str, str]) -> Term:
    red, green, blue = row["color"].split()
    return Term(
        type=cast("RoiType", row["type"]),
        color=(int(red), int(green), int(blue)),
        fma=row["fma"],
        sct=row["sct"],
        meaning=row["meaning"],
    )


def _color_for(name: str) -> Color:
    """Make up a colour that is always the same for the same name."""
    hue = zlib.crc32(name.encode()) / _CHECKSUM_RANGE
    red, green, blue = colorsys.hsv_to_rgb(hue, _SATURATION, _BRIGHTNESS)
    return int(red), int(green), int(blue)
