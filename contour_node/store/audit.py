"""The lines of audit.log: time, event, then key=value pairs, with JSON quoting where needed."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Any

_BARE = re.compile(r"[\w.,:@/+-]+", re.ASCII)
_PAIR = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')
_MAX_VALUE = 3000


def format_details(details: dict[str, Any]) -> str:
    """Always one line of printable ASCII. Empty values are left out."""
    texts = {key: _text(value) for key, value in details.items()}
    return " ".join(
        f"{key}={text if _BARE.fullmatch(text) else json.dumps(text)}"
        for key, text in texts.items()
        if text
    )


def format_body(at: float, event: str, details: str, number: int) -> str:
    time = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    return " ".join(
        filter(
            None, [time.replace("+00:00", "Z"), f"{event:<11}", details, f"n={number}"]
        )
    )


def next_link(previous_link: str, body: str) -> str:
    """Each line's hash covers the one before, so no line can be changed or moved unnoticed."""
    return hashlib.sha256(f"{previous_link} {body}".encode()).hexdigest()[:16]


def parse_line(line: str) -> dict[str, str]:
    time, event, rest = line.split(maxsplit=2)
    pairs = {
        key: json.loads(v) if v.startswith('"') else v for key, v in _PAIR.findall(rest)
    }
    return {"time": time, "event": event} | pairs


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}"
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return "" if value is None else str(value)[:_MAX_VALUE]
