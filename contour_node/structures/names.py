"""What a structure's name says, and what it may be."""

import re
from typing import Literal

Side = Literal["L", "R"]

MAX_NAME_LENGTH = 16

# In a name of one letter case, such as RLUNG, only the organ tells a side from a first letter.
_PAIRED_ORGANS = (
    "adrenal|breast|cochlea|eye|femhead|femoralhead|femur|femurhead|hip|hippocampus|humerus|kidney"
    "|lacrimal|lens|lung|opticnerve|opticnrv|orbit|ovary|parotid|plexus|retina|submand|testis"
)
_SIDE_WORD = "lt?|left|rt?|right"
# TG-263 puts the side last, after an underscore. These are the ways that people write it.
_SPELLINGS = (
    rf"(?<![A-Za-z0-9])(?i:{_SIDE_WORD})(?![A-Za-z0-9])",  # Lung_L, rt lung
    r"(?<![A-Z])(?:Left|Right|Lt|Rt)(?![a-z])",  # LeftLung, LungRt
    r"(?<![A-Za-z0-9])(?:[LR]T?|lt?|rt?|LEFT|RIGHT|left|right)(?=[A-Z][a-z]{2})",  # RLung, ltLung
    r"(?<=[a-z]{2})(?:[LR]T?|LEFT|RIGHT)(?![A-Za-z0-9])",  # LungR
    r"(?i:(?<![a-z])(?:left(?!over)|right))",  # RIGHTLUNG
    r"(?i:(?<=[a-z]{3})(?:left|right)(?![a-z]))",  # LUNGRIGHT, but not CLEFT or UPRIGHT
    rf"(?i:(?<![a-z])(?:{_SIDE_WORD})(?=(?:{_PAIRED_ORGANS})(?![a-z])))",  # RLUNG
    *(
        rf"(?i:(?<={organ})(?:{_SIDE_WORD})(?![a-z0-9]))"  # LUNGR
        for organ in _PAIRED_ORGANS.split("|")
    ),
)
_SIDE = re.compile("|".join(_SPELLINGS))
# Here the letter stands for lumbar, lymph, large, lower or rectal.
_NO_SIDE = re.compile(
    r"(?i)(?<![a-z])l(?=[\W_]*(?:spine|vert|vb)|node|bowel|intestine|lip)|(?<![a-z])r(?=wall)"
    r"|(?:spine|(?<![a-z])vbs?|vertebrae?|vert)[\W_]*l(?![a-z])"
)
_OTHER_SIDE = {
    "l": "r",
    "lt": "rt",
    "left": "right",
    "r": "l",
    "rt": "lt",
    "right": "left",
}


def side_of(name: str) -> Side | None:
    if lobe := re.match(r"Lung_([LR])[UML]L", name):
        return "L" if lobe[1] == "L" else "R"
    word = _side_word(name)
    return None if word is None else "L" if word[0][0] in "lL" else "R"


def partner_of(name: str) -> str:
    """The same structure on the other side; an unsided name is its own partner."""
    word = _side_word(name)
    if word is None:
        return name
    other = _OTHER_SIDE[word[0].lower()]
    other = (
        other.upper()
        if word[0].isupper()
        else other.title()
        if word[0].istitle()
        else other
    )
    return name[: word.start()] + other + name[word.end() :]


def without_side(name: str) -> str:
    word = _side_word(name)
    return name[: word.start()] + name[word.end() :] if word else name


def require_valid_name(name: str) -> str:
    """Cutting a name short could drop its side, so a long one is refused."""
    if not re.fullmatch(r"[ -\[\]-~]+", name):
        raise ValueError(f"the name {name!r} must be plain ASCII, without backslashes")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"the name {name!r} has {len(name)} characters; shorten it to {MAX_NAME_LENGTH}"
        )
    return name


def _side_word(name: str) -> re.Match[str] | None:
    """The last word that names a side. RT counts only alone, since it also means radiotherapy."""
    stem = name.partition("^")[0]
    other_ends = {match.end() for match in _NO_SIDE.finditer(stem)}
    words = [word for word in _SIDE.finditer(stem) if word.end() not in other_ends]
    return max(reversed(words), key=lambda word: word[0] != "RT", default=None)
