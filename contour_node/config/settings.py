"""A node's whole configuration, checked across its sections."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from contour_node.config.comments import check_comments
from contour_node.config.consistency import check_access, check_route
from contour_node.config.ini import Section, Texts, read_sections, split_list, suggest
from contour_node.config.routing import Route, read_route
from contour_node.config.sections import (
    AlertKeys,
    ConsoleKeys,
    DestinationKeys,
    NodeKeys,
    SomeKeys,
    SourceKeys,
    read_keys,
)
from contour_node.config.templates import (
    label_problems,
    missing_models,
    read_template,
    template_of_models,
)
from contour_node.dicom.dialect import Dialect
from contour_node.errors import ConfigError
from contour_node.installation import BUNDLED
from contour_node.models.catalogue import members
from contour_node.models.installed import Models
from contour_node.structures.aliases import Aliases
from contour_node.structures.names import require_valid_name, side_of
from contour_node.templates.template import Template

_SINGLE_KINDS = ("node", "aliases", "alerts", "console")
_NEED_RESTART = (
    "bind",
    "port",
    "data_dir",
    "database",
    "device",
    "tls",
    "tls_certificate",
    "tls_key",
    "tls_ca",
)
_NAMED_KINDS = ("source", "destination", "route", "template")


@dataclass(frozen=True)
class Destination:
    name: str
    keys: DestinationKeys
    dialect: Dialect


@dataclass(frozen=True)
class Settings:
    file: Path | None
    node: NodeKeys
    data_dir: Path
    sources: dict[str, SourceKeys]
    destinations: dict[str, Destination]
    routes: list[Route]
    templates: dict[str, Template]
    aliases: Aliases
    alerts: AlertKeys
    console: ConsoleKeys
    has_console: bool
    texts: Texts = field(
        repr=False
    )  # of the site's files, from which these settings came

    @property
    def models(self) -> Models:
        return Models(self.data_dir / "models", self.file)

    @property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.texts.values()).encode()).hexdigest()[:16]

    @property
    def routing_keywords(self) -> list[str]:
        """The DICOM attributes that the routes' `match` lines read."""
        return sorted({keyword for route in self.routes for keyword in route.patterns})

    def source_to_ask(self, name: str, title: str) -> SourceKeys | None:
        """The source of this name, if it answers C-FIND. A renamed one is known by its title."""
        if not name:
            return None
        titled = [
            each
            for each in self.sources.values()
            if each.ae_title.upper() == title.upper()
        ]
        named = [self.sources[name]] if name in self.sources else titled
        return next((source for source in named if source.query_port), None)

    def path(self, name: Path) -> Path:
        return (self.file or Path()).absolute().parent / name.expanduser()

    @property
    def called_titles(self) -> set[str]:
        titles = [title for route in self.routes for title in route.keys.called_ae]
        return {
            title.upper()
            for title in (self.node.ae_title, self.node.feedback_ae, *titles)
            if title
        }

    def template(self, name: str) -> Template:
        """A template whose models are all installed. A model's name is a template too."""
        template = self.find_template(name.lower())
        if isinstance(template, str):
            raise ConfigError([template])
        mistakes = list(label_problems(template, self.models))
        if mistakes := mistakes or list(
            filter(None, [missing_models(template, self.models)])
        ):
            raise ConfigError(mistakes)
        return template

    def find_template(self, name: str) -> Template | str:
        if name in self.templates:
            return self.templates[name]
        if parts := [name] if name in self.models.folders() else members(name):
            return template_of_models(name, parts, self.models)
        hint = suggest(name, [*self.templates, *self.models.folders()])
        return f"there is no template {name}; {hint}"


def load_settings(
    path: Path | None, to_serve: bool = False, texts: Texts | None = None
) -> Settings:
    """Raises ConfigError with every mistake. With no file: defaults and the user's models.

    With the `texts` of earlier settings, those are loaded, whatever the files hold now.
    """
    mistakes: list[str] = []
    texts = dict(texts or {})
    own = read_sections(path, mistakes, texts) if path else []
    for section in own:
        _check_header(section)
    named = {
        kind: [s for s in own if s.kind == kind and s.name] for kind in _NAMED_KINDS
    }
    single = {
        kind: Section(path or Path(), kind, "", {}, mistakes) for kind in _SINGLE_KINDS
    }
    single |= {section.kind: section for section in own if section.kind in single}
    node, folder = (
        _keys_or_defaults(single["node"], NodeKeys),
        path.absolute().parent if path else Path(),
    )
    for section in named["source"]:
        section.allow_prefixes()
    included = [
        section
        for file in node.templates
        for section in read_sections(folder / file, mistakes, texts)
    ]
    settings = Settings(
        path,
        node,
        folder / node.data_dir.expanduser() if path else _user_data_dir(),
        {s.name: keys for s in named["source"] if (keys := read_keys(s, SourceKeys))},
        {s.name: each for s in named["destination"] if (each := _read_destination(s))},
        [route for s in named["route"] if (route := read_route(s))],
        _read_templates([*included, *named["template"]], mistakes),
        _read_aliases(single["aliases"]),
        _keys_or_defaults(single["alerts"], AlertKeys),
        _keys_or_defaults(single["console"], ConsoleKeys),
        has_console=any(section.kind == "console" for section in own),
        texts=texts,
    )
    destinations = [section.name for section in named["destination"]]
    check_comments([*own, *included], destinations, settings.templates)
    for section in named["route"]:
        check_route(section, settings, named["destination"], to_serve)
    if to_serve and not named["route"]:
        mistakes.append(
            f"{path}: no route; add a [route:NAME] with a template and destinations."
        )
    check_access(
        settings, single["node"], single["console"], has_sources=bool(named["source"])
    )
    if mistakes:
        raise ConfigError(list(dict.fromkeys(mistakes)))
    return settings


def reload_settings(old: Settings) -> Settings:
    """Raises ConfigError also for a change that only a restart can make."""
    new = load_settings(old.file, to_serve=True)
    fixed = [
        f"[node] {key}"
        for key in _NEED_RESTART
        if getattr(old.node, key) != getattr(new.node, key)
    ]
    fixed += ["[console]"] * (
        (old.has_console, old.console) != (new.has_console, new.console)
    )
    if fixed:
        raise ConfigError(
            [f"{old.file}: {each}: this changes only with a restart." for each in fixed]
        )
    return new


def _keys_or_defaults(section: Section, kind: type[SomeKeys]) -> SomeKeys:
    section.allow_prefixes()
    return read_keys(section, kind) or kind.model_validate({})


def _user_data_dir() -> Path:
    return (
        Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        / "contour-node"
    )


def _check_header(section: Section) -> None:
    if section.kind not in (*_SINGLE_KINDS, *_NAMED_KINDS):
        headers = [
            *_SINGLE_KINDS,
            *(f"{kind}:{section.name or 'NAME'}" for kind in _NAMED_KINDS),
        ]
        typed = f"{section.kind}:{section.name}".rstrip(":")
        section.complain("", f"unknown section; {suggest(typed, headers)}")
    elif section.kind in _SINGLE_KINDS and section.name:
        section.complain("", f"this section has no name; write [{section.kind}].")
    elif section.kind in _NAMED_KINDS and not section.name:
        section.complain("", f"give it a name: [{section.kind}:NAME].")


def _read_templates(
    sections: list[Section], mistakes: list[str]
) -> dict[str, Template]:
    """A later template replaces an earlier one of the same name."""
    built_in = read_sections(BUNDLED / "etc" / "templates.ini", mistakes)
    templates: dict[str, Template] = {}
    for section in (*built_in, *sections):
        if section.kind == "template" and section.name:
            templates[section.name] = read_template(section, templates)
        else:
            section.complain("", "only [template:NAME] sections belong in this file.")
    return templates


def _read_aliases(section: Section) -> Aliases:
    local = {name: split_list(text) for name, text in section.values.items()}
    for name, spellings in local.items():
        _check_naming(section, name, spellings, name)
    return Aliases(local)


def _check_naming(
    section: Section, key: str, old_names: list[str], new_name: str
) -> None:
    try:
        require_valid_name(new_name)
    except ValueError as error:
        section.complain(key, f"{error}.")
    if {*map(side_of, old_names), side_of(new_name)} >= {"L", "R"}:
        section.complain(key, f"{new_name} names the other side; check the names.")


def _read_destination(section: Section) -> Destination | None:
    section.allow_prefixes("rename")
    renames = section.dotted("rename")
    for ours, theirs in renames.items():
        _check_naming(section, f"rename.{ours}", [ours], theirs)
    keys = read_keys(section, DestinationKeys)
    by_lower = {ours.lower(): theirs for ours, theirs in renames.items()}
    if keys is None:
        return None
    return Destination(section.name, keys, Dialect(keys.holes, keys.codes, by_lower))
