"""The type, colour and codes that go with a TG-263 name."""

import colorsys
import csv
import zlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, cast

RoiType = Literal[
    "EXTERNAL", "ORGAN", "AVOIDANCE", "GTV", "CTV", "PTV", "BOLUS", "CAVITY"
]
Check = Literal["side", "empty", "gaps", "islands", "outside", "volume", "cut_off"]
Color = tuple[int, int, int]


@dataclass(frozen=True)
class Term:
    type: RoiType
    color: Color
    fma: str = ""  # sided
    sct: str = ""  # unsided
    meaning: str = ""


@cache
def terms() -> dict[str, Term]:
    """By name in lower case."""
    with Path(__file__).with_suffix(".csv").open(newline="") as table:
        return {
            row["name"].lower(): Term(
                cast("RoiType", row["type"]),
                cast("Color", tuple(map(int, row["color"].split()))),
                row["fma"],
                row["sct"],
                row["meaning"],
            )
            for row in csv.DictReader(table)
        }


def term_for(name: str) -> Term:
    """A name that is not in the table gets no code, and a colour that is always the same."""
    stem = name.partition("^")[0].lower()
    if stem in terms():
        return terms()[stem]
    if stem[:3] in ("gtv", "ctv", "ptv"):
        return terms()[stem[:3]]
    red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(stem.encode()) / 2**32, 0.65, 255)
    term = Term("ORGAN", (int(red), int(green), int(blue)))
    return replace(term, type="AVOIDANCE") if "_prv" in stem else term
