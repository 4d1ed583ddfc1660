"""Templates: which structures to draw, from what, and how they are shown."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, get_args

from contour_node.config.ini import Section, split_list, suggest
from contour_node.config.sections import TemplateKeys, read_keys
from contour_node.core.modality import Modality
from contour_node.models.catalogue import catalogue
from contour_node.models.installed import Models
from contour_node.structures.names import require_valid_name, side_of
from contour_node.structures.nomenclature import Check, Color, RoiType, term_for
from contour_node.templates.formulas import Name, names_in, parse
from contour_node.templates.template import IMAGE, IMAGE_LABELS, Entry, Template


def template_of_models(name: str, parts: list[str], models: Models) -> Template:
    """Every label of one model, or of the parts of a group."""
    descriptions = [models.describe(part) for part in parts]
    entries = [
        Entry(label, Name(label, each["name"]), term_for(label))
        for each in descriptions
        for label in each["labels"]
    ]
    return Template(
        name, descriptions[0]["modality"], {e.name.lower(): e for e in entries}
    )


def read_template(section: Section, earlier: dict[str, Template]) -> Template:
    section.allow_prefixes(
        "structure", "helper", "color", "colour", "type", "skip_checks"
    )
    if (
        not (section.name.isascii() and section.name.isprintable())
        or "\\" in section.name
    ):
        section.complain(
            "", "the name goes into DICOM, so keep it to ASCII without backslashes."
        )
    keys = read_keys(section, TemplateKeys) or TemplateKeys.model_validate({})
    modality = keys.modality
    entries: dict[str, Entry] = {}
    for parent in keys.extends:
        if parent in earlier:
            entries |= earlier[parent].entries
            modality = modality or earlier[parent].modality
        else:
            section.complain(
                "extends", f"no template {parent} above; {suggest(parent, earlier)}"
            )
    entries |= {entry.name.lower(): entry for entry in _own_entries(section)}
    _apply_styles(section, entries)
    template = Template(section.name, modality, _in_order(section, entries))
    if not template.sent:
        section.complain(
            "", "no structures; add one, such as `structure.Body = image:Body`."
        )
    if len(outer := [e.name for e in template.sent if e.term.type == "EXTERNAL"]) > 1:
        section.complain(
            f"type.{outer[1]}", f"{outer[0]} is EXTERNAL already; use ORGAN."
        )
    return template


def missing_models(template: Template, models: Models) -> str:
    """What to do about them; empty if none is missing."""
    missing = [
        n for n in models.needed_by(template.model_names) if n not in models.folders()
    ]
    return (
        f"{template.name} needs a model: {models.advice_for(missing)}"
        if missing
        else ""
    )


def label_problems(template: Template, models: Models) -> Iterator[str]:
    """Each label that its model, or the image rules, do not provide."""
    known = {IMAGE, *models.folders(), *catalogue()}
    for entry in template.entries.values():
        for name in names_in(entry.expression) if entry.location else ():
            if name.provider in known and (
                why := _source_problem(name, template.modality, models)
            ):
                yield f"{entry.location} {entry.key}: {why}"


def _source_problem(name: Name, modality: Modality | None, models: Models) -> str:
    offered = IMAGE_LABELS
    if name.provider != IMAGE:
        description = models.describe(name.provider)
        offered = dict.fromkeys(description["labels"], (description["modality"],))
    modalities = {label.lower(): each for label, each in offered.items()}.get(
        name.label.lower()
    )
    if modalities is None:
        return f"{name.provider} has no {name.label}; {suggest(name.label, offered)}"
    if modality and modality not in modalities:
        return (
            f"{name.provider}:{name.label} is for {modalities[0]}, "
            f"and the template for {modality}."
        )
    return ""


def _own_entries(section: Section) -> Iterator[Entry]:
    helpers = section.dotted("helper")
    for name, text in section.dotted("structure", "helper").items():
        entry = Entry(
            name,
            Name("Body", IMAGE),
            term_for(name),
            section.location,
            name not in helpers,
        )
        try:
            if entry.is_sent:
                require_valid_name(name)
            entry = replace(entry, expression=parse(text))
        except ValueError as error:
            section.complain(entry.key, f"{error}.")
        sides = {side_of(each.label) for each in names_in(entry.expression)}
        if len(sides) == 1 and len({*sides, side_of(name)} - {None}) == 2:
            section.complain(
                entry.key, f"{name} is made from the other side; check the names."
            )
        yield entry


def _apply_styles(section: Section, entries: dict[str, Entry]) -> None:
    styles: dict[str, Callable[[Entry, str], Entry]] = {
        "color": lambda e, text: replace(e, term=replace(e.term, color=_color(text))),
        "type": lambda e, text: replace(
            e, term=replace(e.term, type=_one_of(text, RoiType))
        ),
        "skip_checks": lambda e, text: replace(
            e,
            skipped_checks=frozenset(
                _one_of(check, Check) for check in split_list(text)
            ),
        ),
    }
    for prefix, style in (styles | {"colour": styles["color"]}).items():
        for name, text in section.dotted(prefix).items():
            try:
                if name.lower() not in entries:
                    known = [entry.name for entry in entries.values()]
                    raise ValueError(f"no such structure; {suggest(name, known)}")
                entries[name.lower()] = style(entries[name.lower()], text)
            except ValueError as error:
                section.complain(f"{prefix}.{name}", str(error))


def _color(text: str) -> Color:
    parts = text.replace(",", " ").split()
    try:
        red, green, blue = (
            bytes.fromhex(text[1:]) if text[:1] == "#" else bytes(map(int, parts))
        )
    except ValueError:
        raise ValueError(
            "give red, green and blue from 0 to 255, such as 255, 128, 0."
        ) from None
    return red, green, blue


def _one_of(text: str, literal: Any) -> Any:
    for choice in get_args(literal):
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"{text!r} is unknown; {suggest(text, get_args(literal))}")


def _in_order(section: Section, entries: dict[str, Entry]) -> dict[str, Entry]:
    """As listed, except that an entry waits for those that it is made from."""
    ordered: dict[str, Entry] = {}
    begun: set[str] = set()

    def place(entry: Entry) -> None:
        begun.add(entry.name.lower())
        for name in (
            each.label for each in names_in(entry.expression) if not each.provider
        ):
            if name.lower() not in entries:
                hint = suggest(name, [each.name for each in entries.values()])
                spaces = " Put spaces around a minus sign." * ("-" in name)
                section.complain(entry.key, f"no structure {name} here; {hint}{spaces}")
            elif name.lower() not in begun:
                place(entries[name.lower()])
            elif name.lower() not in ordered:
                section.complain(
                    entry.key, f"made from itself, by way of {name}; break the circle."
                )
        ordered[entry.name.lower()] = entry

    for key, entry in entries.items():
        if key not in begun:
            place(entry)
    return ordered
