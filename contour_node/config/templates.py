"""Reading the `[template:NAME]` sections."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from contour_node.config.ini import Section, split_list, suggest
from contour_node.config.sections import TemplateKeys, read_keys
from contour_node.structures.names import require_valid_name, side_of
from contour_node.structures.nomenclature import Check, Color, RoiType, term_for
from contour_node.templates.formulas import Name, names_in, parse
from contour_node.templates.offers import IMAGE
from contour_node.templates.template import Entry, Template

Entries = dict[str, Entry]  # by name in lower case
Choice = TypeVar("Choice", bound=str)

_PREFIXES = ("structure", "helper", "color", "colour", "type", "skip_checks")
# This stands in for a formula with a mistake, so that the rest can still be checked.
_PLACEHOLDER_FORMULA = Name("Body", IMAGE)


def read_template(section: Section, earlier: dict[str, Template]) -> Template:
    """Read a template, which may extend the earlier ones, and note its mistakes."""
    section.allow_prefixes(*_PREFIXES)
    _check_template_name(section)
    keys = read_keys(section, TemplateKeys) or TemplateKeys()

    modality = keys.modality
    entries: Entries = {}
    for parent in _parents(section, keys.extends, earlier):
        entries.update(parent.entries)
        if modality is None:
            modality = parent.modality
    entries.update(_read_entries(section))
    _apply_styles(section, entries)

    template = Template(section.name, modality, _in_order(section, entries))
    _check_sent_structures(section, template)
    return template


def _check_template_name(section: Section) -> None:
    name = section.name
    is_plain_ascii = name.isascii() and name.isprintable()
    if not is_plain_ascii or "\\" in name:
        section.complain(
            "",
            "the name goes into DICOM, so keep it to ASCII without backslashes.",
        )


def _parents(
    section: Section,
    names: Sequence[str],
    earlier: dict[str, Template],
) -> list[Template]:
    """The templates that a section extends."""
    parents = []
    for name in names:
        if name in earlier:
            parents.append(earlier[name])
        else:
            hint = suggest(name, earlier)
            section.complain("extends", f"no template {name} above; {hint}")
    return parents


def _read_entries(section: Section) -> Entries:
    """Read the `structure.NAME` and `helper.NAME` lines."""
    helpers = section.dotted("helper")
    entries = {}
    for name, formula in section.dotted("structure", "helper").items():
        entry = Entry(
            name=name,
            expression=_PLACEHOLDER_FORMULA,
            term=term_for(name),
            location=section.location,
            is_sent=name not in helpers,
        )
        try:
            if entry.is_sent:
                require_valid_name(name)
            entry = replace(entry, expression=parse(formula))
        except ValueError as error:
            section.complain(entry.key, f"{error}.")

        if _is_made_from_the_other_side(entry):
            problem = f"{name} is made from the other side; check the names."
            section.complain(entry.key, problem)
        entries[name.lower()] = entry
    return entries


def _is_made_from_the_other_side(entry: Entry) -> bool:
    """Whether a left structure is made only from right ones, or the reverse."""
    source_sides = {side_of(name.label) for name in names_in(entry.expression)}
    side = side_of(entry.name)
    if side == "L":
        return source_sides == {"R"}
    if side == "R":
        return source_sides == {"L"}
    return False


def _check_sent_structures(section: Section, template: Template) -> None:
    if not template.sent:
        section.complain(
            "",
            "no structures; add one, such as `structure.Body = image:Body`.",
        )
    externals = [entry for entry in template.sent if entry.term.type == "EXTERNAL"]
    if len(externals) > 1:
        first, second = externals[:2]
        section.complain(
            f"type.{second.name}",
            f"{first.name} is EXTERNAL already; use ORGAN.",
        )


def _apply_styles(section: Section, entries: Entries) -> None:
    """Change the entries as the `color`, `type` and `skip_checks` lines say."""
    styles: dict[str, Callable[[Entry, str], Entry]] = {
        "color": _with_color,
        "type": _with_roi_type,
        "skip_checks": _with_skipped_checks,
        "colour": _with_color,
    }
    for prefix, apply_style in styles.items():
        for name, text in section.dotted(prefix).items():
            key = f"{prefix}.{name}"
            entry = entries.get(name.lower())
            if entry is None:
                hint = _suggest_entry(name, entries)
                section.complain(key, f"no such structure; {hint}")
                continue
            try:
                entries[name.lower()] = apply_style(entry, text)
            except ValueError as error:
                section.complain(key, str(error))


def _with_color(entry: Entry, text: str) -> Entry:
    term = replace(entry.term, color=_parse_color(text))
    return replace(entry, term=term)


def _with_roi_type(entry: Entry, text: str) -> Entry:
    roi_type = _one_of(text, get_args(RoiType))
    term = replace(entry.term, type=roi_type)
    return replace(entry, term=term)


def _with_skipped_checks(entry: Entry, text: str) -> Entry:
    all_checks = get_args(Check)
    checks = [_one_of(item, all_checks) for item in split_list(text)]
    return replace(entry, skipped_checks=frozenset(checks))


def _parse_color(text: str) -> Color:
    """Read a colour that is written as `255, 128, 0` or as `#ff8000`."""
    try:
        if text.startswith("#"):
            channels = bytes.fromhex(text.removeprefix("#"))
        else:
            numbers = text.replace(",", " ").split()
            # A number outside 0 to 255 is no byte, and raises ValueError.
            channels = bytes(int(number) for number in numbers)
        red, green, blue = channels
    except ValueError:
        advice = "give red, green and blue from 0 to 255, such as 255, 128, 0."
        raise ValueError(advice) from None
    return red, green, blue


def _one_of(text: str, choices: Sequence[Choice]) -> Choice:
    """The choice that a text names, in any letter case."""
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"{text!r} is unknown; {suggest(text, choices)}")


def _in_order(section: Section, entries: Entries) -> Entries:
    """Keep the listed order, but put each entry after those that it is made from."""
    ordered: Entries = {}
    begun: set[str] = set()

    def place(entry: Entry) -> None:
        begun.add(entry.name.lower())
        for name in _entries_named_by(entry):
            key = name.lower()
            if key not in entries:
                section.complain(entry.key, _unknown_entry_problem(name, entries))
            elif key not in begun:
                place(entries[key])
            elif key not in ordered:
                # It was begun and is not yet placed, so it is waiting for this entry.
                problem = f"made from itself, by way of {name}; break the circle."
                section.complain(entry.key, problem)
        ordered[entry.name.lower()] = entry

    for key, entry in entries.items():
        if key not in begun:
            place(entry)
    return ordered


def _entries_named_by(entry: Entry) -> list[str]:
    """The names in an entry's formula that stand for other entries of the template."""
    names = names_in(entry.expression)
    return [name.label for name in names if not name.provider]


def _unknown_entry_problem(name: str, entries: Entries) -> str:
    problem = f"no structure {name} here; {_suggest_entry(name, entries)}"
    if "-" in name:
        problem += " Put spaces around a minus sign."
    return problem


def _suggest_entry(name: str, entries: Entries) -> str:
    return suggest(name, [entry.name for entry in entries.values()])
