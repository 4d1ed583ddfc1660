"""Translating the names that clinics and published models use into TG-263's."""

import csv
import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from contour_node.structures.names import MAX_NAME_LENGTH, side_of, without_side

# These two match a spelling key.
_VERTEBRA = re.compile(r"(?:vertebrae?|vb)(?P<region>[ctl])(?P<number>\d{1,2})")
_RIB = re.compile(r"rib(?P<number>\d{1,2})")

_ACCENTS = re.compile("[\u0300-\u036f]")
# Unicode's letters, numbers and marks. Many scripts write their vowels as marks.
_CATEGORIES_IN_A_KEY = ("L", "N", "M")
# Control characters, the backslash and the double quote.
_UNUSABLE_CHARACTERS = re.compile(r'[^ -~]|[\\"]')
_WORD = re.compile(r"[A-Za-z0-9]+")
_MAX_WORDS = 4  # of a name that has to be shortened
_FALLBACK_NAME = "label"


@dataclass(frozen=True)
class Aliases:
    """A site's own spellings, which go ahead of the built-in ones."""

    # The spellings, by the name that they stand for.
    local: dict[str, list[str]] = field(default_factory=dict)

    def known_name(self, name: str) -> str | None:
        """The name that the site's spellings, or else the built-in ones, lead to."""
        key = spelling_key(name)
        for standard, spellings in self.local.items():
            for spelling in (standard, *spellings):
                if spelling_key(spelling) == key:
                    return standard
        return standard_name(name)

    def name_for(self, name: str) -> str:
        """The known name, or else a usable one that is made from this one.

        It is the same for spellings that differ only in letter case or separators.
        """
        known = self.known_name(name)
        if known:
            return known

        words = _WORD.findall(_in_ascii(name).upper())
        key = spelling_key(name)
        if _has_other_script(key):
            # What is left of it in ASCII may be another name's too.
            checksum = zlib.crc32(key.encode())
            words.insert(0, f"X{checksum:08X}")
        return _usable_form("_".join(words))


def standard_name(name: str) -> str | None:
    """The TG-263 name for a spelling, if it is known.

    Letter case, separators, and the place and spelling of the side do not matter.
    """
    listed = _built_in_names().get(spelling_key(name))
    if listed:
        return listed

    unsided_key = spelling_key(without_side(name))
    vertebra = _VERTEBRA.fullmatch(unsided_key)
    if vertebra:
        return _vertebra_name(vertebra["region"], vertebra["number"])

    organ = _organ_name(unsided_key)
    side = side_of(name)
    if organ and side:
        return f"{organ}_{side}"
    return organ


def usable_names(names: Iterable[str]) -> list[str]:
    """Give each name its TG-263 form if that is known, or else keep it.

    The results are all different, whatever their letter case, and none is too long.
    """
    usable = []
    taken: set[str] = set()
    for name in names:
        candidate = standard_name(name)
        number = 1
        while not candidate or candidate.lower() in taken:
            candidate = _usable_form(name, number)
            number += 1
        usable.append(candidate)
        taken.add(candidate.lower())
    return usable


def spelling_key(name: str) -> str:
    """A text by which to compare names, in any script.

    It is the same for names that differ only in letter case, separators and accents.
    """
    # This normal form splits an accented letter into the letter and its accent.
    folded = unicodedata.normalize("NFKD", name.casefold())
    folded = folded.strip().removeprefix("oar_")
    unaccented = _ACCENTS.sub("", folded)
    kept = [character for character in unaccented if _belongs_in_key(character)]
    if not kept:
        return folded
    return "".join(kept)


def _belongs_in_key(character: str) -> bool:
    return unicodedata.category(character).startswith(_CATEGORIES_IN_A_KEY)


@cache
def _built_in_names() -> dict[str, str]:
    """The TG-263 names in aliases.csv, by the key of each of their spellings."""
    path = Path(__file__).with_suffix(".csv")
    with path.open(newline="") as table:
        rows = list(csv.DictReader(table))

    names_by_key = {}
    for row in rows:
        name = row["name"]
        other_spellings = row["other spellings"].split("|")
        for spelling in (name, *other_spellings):
            if spelling:
                names_by_key[spelling_key(spelling)] = name
    return names_by_key


def _vertebra_name(region: str, number: str) -> str:
    """Name a vertebra as TG-263 does, with two digits only for a thoracic one."""
    if region == "t":
        number = number.zfill(2)
    return f"VB_{region.upper()}{number}"


def _organ_name(unsided_key: str) -> str | None:
    rib = _RIB.fullmatch(unsided_key)
    if rib:
        return "Rib" + rib["number"].zfill(2)
    return _built_in_names().get(unsided_key)


def _has_other_script(text: str) -> bool:
    """Whether it has a letter that is not Latin."""
    for character in text:
        if character.isalpha() and "LATIN" not in unicodedata.name(character, ""):
            return True
    return False


def _in_ascii(name: str) -> str:
    """Drop accents and other scripts, and replace what a name may not hold."""
    decomposed = unicodedata.normalize("NFKD", name)
    plain = decomposed.encode("ascii", errors="ignore").decode()
    return _UNUSABLE_CHARACTERS.sub("_", plain).strip()


def _usable_form(name: str, number: int = 1) -> str:
    """Make a name plain ASCII and short enough, without losing its side.

    A number above 1 is put into the name, to tell it from others.
    """
    plain = _in_ascii(name) or _FALLBACK_NAME
    if number == 1 and len(plain) <= MAX_NAME_LENGTH:
        return plain

    suffix = ""
    if number > 1:
        suffix += str(number)
    side = side_of(name)
    if side:
        suffix += f"_{side}"

    words = _WORD.findall(without_side(plain))
    if not words:
        words = [_FALLBACK_NAME]
    room = MAX_NAME_LENGTH - len(suffix)
    return _abbreviated(words, room) + suffix


def _abbreviated(words: list[str], max_length: int) -> str:
    """Join the first words, taking letters off the longest until they fit."""
    words = words[:_MAX_WORDS]
    while len("_".join(words)) > max_length:
        longest = max(words, key=len)
        words[words.index(longest)] = longest[:-1]
    return "_".join(words)
