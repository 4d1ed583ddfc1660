"""Reading INI files as people save them, and wording what is wrong in them."""

import configparser
import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from contour_node.errors import ConfigError

MAX_FILE_BYTES = 1_000_000
_COMMENT = re.compile(r"(?:^|\s)(?:;|# )")

Texts = dict[str, str]  # what INI files held when they were read, by absolute path


@dataclass(frozen=True)
class Section:
    """`[kind:name]`, both in lower case. Keys are as typed."""

    file: Path
    kind: str
    name: str
    values: dict[str, str]
    mistakes: list[str] = field(repr=False)  # shared by all that is read together
    comments: dict[str, str] = field(default_factory=dict)  # what follows each value

    def complain(self, key: str, problem: str) -> None:
        self.mistakes.append(self.wording(key, problem))

    @property
    def location(self) -> str:
        """The file and the header, with which each message about it begins."""
        if self.name:
            return f"{self.file}: [{self.kind}:{self.name}]"
        return f"{self.file}: [{self.kind}]"

    def wording(self, key: str, problem: str) -> str:
        if key:
            return f"{self.location} {key}: {problem}"
        return f"{self.location}: {problem}"

    def refuse_hidden_item(self, key: str, is_item: Callable[[str], object]) -> None:
        """People also separate a list with semicolons, and the rest of it would be lost."""
        value = self.values[key]
        listed = split_list(value.lower())
        for rest in (*value.split(";")[1:], self.comments.get(key, "")):
            first = _unquoted(re.split(r"[,;#]", rest)[0].strip())
            if first and first.lower() not in listed and is_item(first):
                self.complain(
                    key,
                    f"is {first!r} part of the list, or a comment? Separate items with commas, "
                    "and put a comment like this on a line of its own.",
                )
                return

    def plain(self) -> dict[str, str]:
        return {
            key.lower(): value for key, value in self.values.items() if "." not in key
        }

    def dotted(self, *prefixes: str) -> dict[str, str]:
        """`match.Modality` comes back as `Modality`."""
        split = [(key.partition("."), value) for key, value in self.values.items()]
        return {
            rest.strip(): value
            for (prefix, dot, rest), value in split
            if dot and prefix.strip().lower() in prefixes
        }

    def allow_prefixes(self, *prefixes: str) -> None:
        for key in self.values:
            prefix, dot, rest = key.partition(".")
            if dot and prefix.strip().lower() not in prefixes:
                choices = [f"{known}.{rest}" for known in prefixes]
                self.complain(key, f"unknown key; {suggest(key, choices)}")


def read_sections(
    path: Path, mistakes: list[str], texts: Texts | None = None
) -> list[Section]:
    """A file that is in `texts` is taken from there, and any other is added to them."""
    texts = {} if texts is None else texts
    location = str(path.absolute())
    if location not in texts:
        texts[location] = _read_text(path)
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_file(map(_tidied, texts[location].split("\n")), source=str(path))
    except configparser.MissingSectionHeaderError as error:
        raise ConfigError(
            [f"{path}, line {error.lineno}: put a [section] above this."]
        ) from error
    except configparser.ParsingError as error:
        mistakes += [
            f"{path}, line {number}: expected `key = value` or `[section]`, found {line}"
            for number, line in error.errors
        ]
    except (
        configparser.DuplicateSectionError,
        configparser.DuplicateOptionError,
    ) as error:
        what = f"[{error.section}] {getattr(error, 'option', '')}".strip()
        raise ConfigError(
            [f"{path}, line {error.lineno}: {what}: given twice; keep one."]
        ) from error
    sections: dict[tuple[str, str], Section] = {}
    for header in parser.sections():
        kind, _, name = (part.strip() for part in header.lower().partition(":"))
        parts = {key: _split_comment(text) for key, text in parser[header].items()}
        values = {key: _unquoted(value) for key, (value, _) in parts.items()}
        comments = {key: comment for key, (_, comment) in parts.items()}
        section = Section(path, kind, name, values, mistakes, comments)
        if sections.setdefault((kind, name), section) is not section:
            section.complain("", "given twice; keep one.")
        seen: dict[str, str] = {}
        for key in values:
            if seen.setdefault(key.lower().replace(" ", ""), key) != key:
                section.complain(key, "given twice; keep one.")
    return list(sections.values())


def split_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := _unquoted(part.strip()))]


def suggest(typed: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(typed.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]}?"
    if not by_lower:
        return "there is none to choose from here."
    return f"choose from {', '.join(list(by_lower.values())[:30])}{', ...' * (len(by_lower) > 30)}."


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(
                [f"{path}: larger than {MAX_FILE_BYTES} bytes, so not an INI file."]
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(
            [f"{path}: this is not UTF-8 text; save it as UTF-8."]
        ) from error
    except OSError as error:
        raise ConfigError([f"{path}: {error.strerror}."]) from error


def _tidied(line: str) -> str:
    """Unindented, since a stray space would make a line part of the value above it."""
    line = line.strip()
    before_comment = _split_comment(line)[0]
    is_setting = not line.startswith("[") and re.search("[=:]", before_comment)
    return line if is_setting else before_comment


def _split_comment(text: str) -> tuple[str, str]:
    value, *comment = _COMMENT.split(text, maxsplit=1)
    return value.strip(), "".join(comment).strip()


def _unquoted(value: str) -> str:
    is_quoted = (
        len(value) > 1
        and value[0] in "\"'"
        and value.find(value[0], 1) == len(value) - 1
    )
    return value[1:-1].strip() if is_quoted else value
