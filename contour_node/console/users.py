"""Who may log in, and how often they may try."""

import json
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from werkzeug.security import check_password_hash, generate_password_hash

from contour_node.errors import ContourNodeError
from contour_node.files import replace_file
from contour_node.store.store import USERS_FILE

MAX_NAME_LENGTH = 64
MIN_PASSWORD_LENGTH = 10
# A name is locked while it has had so many tries within so many seconds.
FREE_TRIES = 5
LOCK_SECONDS = 300

_NAME = re.compile(r"[A-Za-z0-9._@-]+")
_OWNER_ONLY = 0o600


class Users:
    """The console's users, kept with the hashes of their passwords in a JSON file."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / USERS_FILE

    def hashes(self) -> dict[str, str]:
        """Read the hash of each user's password, by the user's name."""
        if not self._path.exists():
            return {}
        content = self._path.read_bytes()
        return dict(json.loads(content))

    def set_password(self, name: str, password: str) -> None:
        """Add a user, or give one a new password."""
        if len(name) > MAX_NAME_LENGTH or not _NAME.fullmatch(name):
            raise ContourNodeError(
                f"A user's name has up to {MAX_NAME_LENGTH} letters, digits and . _ @ -"
            )
        if len(password) < MIN_PASSWORD_LENGTH:
            raise ContourNodeError(
                f"A password needs at least {MIN_PASSWORD_LENGTH} characters."
            )
        hashes = self.hashes()
        hashes[name] = generate_password_hash(password)
        self._save(hashes)

    def remove(self, name: str) -> None:
        hashes = self.hashes()
        if name not in hashes:
            raise ContourNodeError(f"There is no user {name}.")
        del hashes[name]
        self._save(hashes)

    def accepts(self, name: str, password: str) -> bool:
        hashes = self.hashes()
        if name in hashes:
            return check_password_hash(hashes[name], password)

        # An unknown name must take as long as a wrong password, or the time would tell
        # who the users are. So the password is checked against somebody else's hash.
        other_hash = next(iter(hashes.values()), "")
        check_password_hash(other_hash, password)
        return False

    def _save(self, hashes: dict[str, str]) -> None:
        content = json.dumps(hashes).encode()
        replace_file(self._path, [content], mode=_OWNER_ONLY)


@dataclass(frozen=True)
class _Attempt:
    name: str
    at: float


class Throttle:
    """Limits the tries at logging in.

    It counts them by name, so that neither many addresses nor one shared proxy changes
    the count.
    """

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._attempts: list[_Attempt] = []

    def allows(self, name: str) -> bool:
        """Say whether this name may try now, and if so count the try."""
        with self._lock:
            now = self._clock()
            self._forget_until(now - LOCK_SECONDS)
            names_tried = [attempt.name for attempt in self._attempts]
            if names_tried.count(name) >= FREE_TRIES:
                return False
            self._attempts.append(_Attempt(name, at=now))
            return True

    def forgive(self, name: str) -> None:
        """Forget the tries of a user who has logged in."""
        with self._lock:
            self._attempts = [
                attempt for attempt in self._attempts if attempt.name != name
            ]

    def _forget_until(self, cutoff: float) -> None:
        self._attempts = [attempt for attempt in self._attempts if attempt.at > cutoff]
