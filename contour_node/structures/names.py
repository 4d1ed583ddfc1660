"""What a structure's name says, and what it may be."""

import re
from typing import Literal

Side = Literal["L", "R"]

MAX_NAME_LENGTH = 16

# TG-263 puts the side last, but people also write Parotid_L_AI, Lung L and LeftParotid.
_SIDE = re.compile(
    r"(?<![A-Za-z0-9])(?i:lt?|left|rt?|right)(?![A-Za-z0-9])|(?<![A-Z])(?:Left|Right)(?![a-z])"
)
_OTHER_SIDE = {"l": "r", "lt": "rt", "left": "right", "r": "l", "rt": "lt", "right": "left"}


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
    other = other.upper() if word[0].isupper() else other.title() if word[0].istitle() else other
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
    words = list(_SIDE.finditer(name.partition("^")[0]))
    return max(reversed(words), key=lambda word: word[0] != "RT", default=None)  # RT: radiotherapy
