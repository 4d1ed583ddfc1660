"""Refusing a list whose comment reads like one more item, as in `destinations = tps ; pacs`."""

import difflib
import re
from collections.abc import Callable, Collection
from typing import get_args

from contour_node.config.ini import Section
from contour_node.structures.nomenclature import Check

IsItem = Callable[[str], object]

_AE_TITLE = re.compile(r"[A-Z][A-Z0-9_-]*|\w*[\d_]\w*")
_ADDRESS = re.compile(r"[\w-]+([.:/]+[\w-]+)+|::1|localhost")
_PATTERN = re.compile(r"\S+|.*\*.*")
_ONE_WORD = re.compile(r"\S+")


def check_comments(
    sections: list[Section], destinations: Collection[str], templates: Collection[str]
) -> None:
    titles = {section.plain().get("ae_title", "").lower() for section in sections}

    def is_title(text: str) -> bool:
        return text.lower() in titles or bool(_AE_TITLE.fullmatch(text))

    # By the kind of section, and the key or its prefix.
    lists: dict[tuple[str, str], IsItem] = {
        ("node", "templates"): lambda text: text.lower().endswith(".ini"),
        ("source", "host"): _ADDRESS.fullmatch,
        ("route", "called_ae"): is_title,
        ("route", "calling_ae"): is_title,
        ("route", "modality"): _is_like(["ct", "mr"]),
        ("route", "match"): _PATTERN.fullmatch,
        ("route", "destinations"): _is_like(destinations),
        ("template", "extends"): _is_like(templates),
        ("template", "skip_checks"): _is_like(get_args(Check)),
        ("alerts", "email_to"): re.compile(r"\S+@\S+").fullmatch,
    }
    for section in sections:
        for key in section.values:
            prefix = key.partition(".")[0].strip().lower()
            if section.kind == "aliases":
                section.refuse_hidden_item(key, _ONE_WORD.fullmatch)
            elif is_item := lists.get((section.kind, prefix)):
                section.refuse_hidden_item(key, is_item)


def _is_like(choices: Collection[str]) -> IsItem:
    """A slip of the finger counts too."""
    return lambda text: difflib.get_close_matches(text.lower(), choices, cutoff=0.75)
