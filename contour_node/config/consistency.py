"""Mistakes that show only when one section is held against another."""

from __future__ import annotations

import ipaddress
from typing import TYPE_CHECKING

from contour_node.config.ini import Section, split_list, suggest
from contour_node.config.templates import label_problems, missing_models
from contour_node.dicom.dialect import Dialect
from contour_node.templates.template import Template

if TYPE_CHECKING:
    from contour_node.config.settings import Settings


def check_access(
    settings: Settings, node: Section, console: Section, has_sources: bool
) -> None:
    keys = settings.node
    if not has_sources and not is_loopback(keys.bind):
        node.complain(
            "bind", "other machines could connect, so list them: add a [source:NAME]."
        )
    if not (is_loopback(settings.console.bind) or settings.console.https_proxy):
        console.complain(
            "bind", "logins would cross the network in the clear; see https_proxy."
        )
    contouring = [
        keys.ae_title,
        *(title for r in settings.routes for title in r.keys.called_ae),
    ]
    if (keys.feedback_ae or "").upper() in map(str.upper, contouring):
        node.complain(
            "feedback_ae", "images sent to it are dropped; give it its own title."
        )
    if keys.tls or any(each.keys.tls for each in settings.destinations.values()):
        for key in ("tls_certificate", "tls_key", "tls_ca"):
            if getattr(keys, key) is None:
                node.complain(key, f"TLS needs this; add `{key} = FILE`.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_route(
    section: Section, settings: Settings, destinations: list[Section], to_serve: bool
) -> None:
    """From the text as typed, so that a mistake in another key hides none of these."""
    given, by_name = section.plain(), {each.name: each for each in destinations}
    names = split_list(given.get("destinations", "").lower())
    for name in names:
        if name not in by_name:
            section.complain(
                "destinations", f"no [destination:{name}]; {suggest(name, by_name)}"
            )
        elif names.count(name) > 1:
            section.complain("destinations", f"{name} is listed twice; keep one.")
    if (
        not to_serve or "template" not in given
    ):  # its model may be about to be installed
        return
    template = settings.find_template(given["template"].lower())
    if isinstance(template, str):
        section.complain("template", template)
        return
    section.mistakes.extend(label_problems(template, settings.models))
    if problem := missing_models(template, settings.models):
        section.complain("template", problem)
    modalities = {"CT", "MR"} & set(split_list(given.get("modality", "").upper()))
    if template.modality and modalities - {template.modality}:
        section.complain(
            "modality", f"{template.name} is for {template.modality}; name only that."
        )
    for name in set(names) & set(settings.destinations):
        _check_renames(
            by_name[name], settings.destinations[name].dialect, template, settings
        )


def _check_renames(
    section: Section, dialect: Dialect, template: Template, settings: Settings
) -> None:
    found = [settings.find_template(route.keys.template) for route in settings.routes]
    every = [
        *settings.templates.values(),
        *(t for t in found if isinstance(t, Template)),
        template,
    ]
    known = {entry.name.lower(): entry.name for each in every for entry in each.sent}
    sent_as = [dialect.name_for(entry.name).lower() for entry in template.sent]
    for ours, theirs in section.dotted("rename").items():
        if ours.lower() not in known:
            hint = suggest(ours, known.values())
            section.complain(
                f"rename.{ours}", f"no template has this structure; {hint}"
            )
        elif sent_as.count(theirs.lower()) > 1:
            section.complain(
                f"rename.{ours}",
                f"{template.name} would have two {theirs}; choose another name.",
            )
