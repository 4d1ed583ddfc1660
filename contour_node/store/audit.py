"""The format of a line in audit.log.

A line has the time, the event, and `key=value` pairs with JSON quoting where needed.
The last two pairs are the line's number, `n`, and its `link` in a chain of hashes. The
body of a line is all that comes before the link.
"""

import hashlib
import json
import re
from typing import Any

from contour_node.store.clock import format_utc

_NEEDS_NO_QUOTES = re.compile(r"[\w.,:@/+-]+", re.ASCII)
_PAIR = re.compile(
    r"""
    (\w+) =
    ( " (?: [^"\\] | \\. )* "  # a value in quotes, which may hold escapes
    | \S+                      # or a bare one
    )
    """,
    re.VERBOSE,
)
_MAX_VALUE_LENGTH = 3000
_EVENT_WIDTH = 11
_LINK_LENGTH = 16


def format_details(details: dict[str, Any]) -> str:
    """Write the pairs as one line of printable ASCII. Empty values are left out."""
    pairs = []
    for key, value in details.items():
        text = _as_text(value)
        if not text:
            continue
        if not _NEEDS_NO_QUOTES.fullmatch(text):
            text = json.dumps(text)
        pairs.append(f"{key}={text}")
    return " ".join(pairs)


def format_body(at: float, event: str, details: str, number: int) -> str:
    """Write a line without its link. `at` is in seconds since 1970."""
    time = format_utc(at, timespec="milliseconds")
    fields = [
        time.replace("+00:00", "Z"),
        event.ljust(_EVENT_WIDTH),
    ]
    if details:
        fields.append(details)
    fields.append(f"n={number}")
    return " ".join(fields)


def next_link(previous_link: str, body: str) -> str:
    """Hash a line together with the link of the line before it.

    So no line can be changed or moved unnoticed.
    """
    chained = f"{previous_link} {body}"
    digest = hashlib.sha256(chained.encode()).hexdigest()
    return digest[:_LINK_LENGTH]


def parse_line(line: str) -> dict[str, str]:
    """Return the time, the event and the pairs of a line, by name."""
    time, event, pairs = line.split(maxsplit=2)
    fields = {"time": time, "event": event}
    for key, text in _PAIR.findall(pairs):
        if text.startswith('"'):
            fields[key] = json.loads(text)
        else:
            fields[key] = text
    return fields


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}"
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return str(value)[:_MAX_VALUE_LENGTH]
