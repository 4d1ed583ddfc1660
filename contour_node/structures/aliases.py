"""From the names that clinics and published models use to TG-263's."""

import csv
import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, count
from pathlib import Path

from contour_node.structures.names import MAX_NAME_LENGTH, side_of, without_side


@dataclass(frozen=True)
class Aliases:
    """A site's own spellings, ahead of the built-in ones."""

    local: dict[str, list[str]] = field(
        default_factory=dict
    )  # by the name that they stand for

    def known_name(self, name: str) -> str | None:
        for standard, spellings in self.local.items():
            if spelling_key(name) in map(spelling_key, (standard, *spellings)):
                return standard
        return standard_name(name)

    def name_for(self, name: str) -> str:
        """Always a usable name, and the same for spellings that differ in case or separators."""
        if known := self.known_name(name):
            return known
        words = re.findall(r"[A-Z0-9]+", _ascii(name).upper())
        key = spelling_key(name)
        if _has_other_script(
            key
        ):  # what is left of it in ASCII may be another name's too
            words.insert(0, f"X{zlib.crc32(key.encode()):08X}")
        return _fitted("_".join(words), 1)


def standard_name(name: str) -> str | None:
    """Whatever the letter case, the separators, and the place and spelling of the side."""
    if whole := _table().get(spelling_key(name)):
        return whole
    side, stem = side_of(name), spelling_key(without_side(name))
    if vertebra := re.fullmatch(r"(?:vertebrae?|vb)([ctl])(\d{1,2})", stem):
        level = vertebra[2].zfill(2 if vertebra[1] == "t" else 1)
        return f"VB_{vertebra[1].upper()}{level}"
    rib = re.fullmatch(r"rib(\d{1,2})", stem)
    standard = f"Rib{rib[1].zfill(2)}" if rib else _table().get(stem)
    return f"{standard}_{side}" if standard and side else standard


def usable_names(names: Iterable[str]) -> list[str]:
    """TG-263's where known, else their own; all different, and none too long."""
    usable: list[str] = []
    for name in names:
        choices = chain([standard_name(name)], map(partial(_fitted, name), count(1)))
        usable.append(
            next(c for c in choices if c and c.lower() not in map(str.lower, usable))
        )
    return usable


@cache
def _table() -> dict[str, str]:
    with Path(__file__).with_suffix(".csv").open(newline="") as table:
        _, *rows = csv.reader(table)
    return {
        spelling_key(each): name
        for name, others in rows
        for each in (name, *others.split("|"))
        if each
    }


def spelling_key(name: str) -> str:
    """The same for names that differ only in case, separators and accents, in any script."""
    folded = unicodedata.normalize("NFKD", name.casefold()).strip().removeprefix("oar_")
    unaccented = re.sub("[\u0300-\u036f]", "", folded)
    # Many scripts write their vowels as marks, so those are kept with letters and numbers.
    key = "".join(each for each in unaccented if unicodedata.category(each)[0] in "LNM")
    return key or folded


def _has_other_script(key: str) -> bool:
    return any(
        each.isalpha() and "LATIN" not in unicodedata.name(each, "") for each in key
    )


def _ascii(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r'[^ -~]|[\\"]', "_", plain).strip()


def _fitted(name: str, number: int) -> str:
    plain, side = _ascii(name) or "label", side_of(name)
    if number == 1 and len(plain) <= MAX_NAME_LENGTH:
        return plain
    suffix = f"{number if number > 1 else ''}{f'_{side}' if side else ''}"
    words = re.findall(r"[A-Za-z0-9]+", without_side(plain))[:4] or ["label"]
    while len("_".join(words) + suffix) > MAX_NAME_LENGTH:
        longest = words.index(max(words, key=len))
        words[longest] = words[longest][:-1]
    return "_".join(words) + suffix
