"""Who may log in, and how often they may try."""

import json
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

from werkzeug.security import check_password_hash, generate_password_hash

from contour_node.errors import ContourNodeError

MIN_PASSWORD_LENGTH = 10
FREE_TRIES = 5
LOCK_SECONDS = 300


class Users:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "users.json"

    def hashes(self) -> dict[str, str]:
        return dict(json.loads(self._path.read_bytes())) if self._path.exists() else {}

    def set_password(self, name: str, password: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._@-]{1,64}", name):
            raise ContourNodeError(
                "A user's name has up to 64 letters, digits and . _ @ -"
            )
        if len(password) < MIN_PASSWORD_LENGTH:
            raise ContourNodeError(
                f"A password needs at least {MIN_PASSWORD_LENGTH} characters."
            )
        self._save(self.hashes() | {name: generate_password_hash(password)})

    def remove(self, name: str) -> None:
        if (hashes := self.hashes()).pop(name, None) is None:
            raise ContourNodeError(f"There is no user {name}.")
        self._save(hashes)

    def accepts(self, name: str, password: str) -> bool:
        """An unknown name takes as long as a wrong password."""
        hashes = self.hashes()
        stand_in = next(iter(hashes.values()), "")
        return (
            check_password_hash(hashes.get(name, stand_in), password) and name in hashes
        )

    def _save(self, hashes: dict[str, str]) -> None:
        partial = self._path.with_suffix(".partial")
        partial.touch(0o600)
        partial.write_text(json.dumps(hashes))
        partial.replace(self._path)


class Throttle:
    """Counts tries by name, so that neither many addresses nor one shared proxy changes it."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._tries: list[tuple[float, str]] = []

    def allows(self, name: str) -> bool:
        with self._lock:
            self._tries = [
                each for each in self._tries if each[0] > self._clock() - LOCK_SECONDS
            ]
            if sum(own == name for _, own in self._tries) >= FREE_TRIES:
                return False
            self._tries.append((self._clock(), name))
            return True

    def forgive(self, name: str) -> None:
        with self._lock:
            self._tries = [each for each in self._tries if each[1] != name]
