"""Keeping the last good settings, so that a role can restart on a broken INI file.

Under `serve`, the supervisor hands its roles the settings. A role that systemd runs
keeps a copy in its user's cache folder, since a broken file may not even say where
the data folder is.
"""

import hashlib
import json
import os
from pathlib import Path

from contour_node.config.loading import load_settings, reload_settings
from contour_node.config.settings import Settings
from contour_node.errors import ConfigError
from contour_node.files import replace_file

_OWNER_ONLY = 0o700  # the settings may hold secrets
_DIGEST_LENGTH = 16


def keep(settings: Settings, role: str) -> None:
    """Save a copy of the settings in force, for the case that a reload is refused."""
    assert settings.file is not None
    path = _path_of_copy(settings.file, role)
    path.parent.mkdir(mode=_OWNER_ONLY, parents=True, exist_ok=True)
    content = json.dumps(settings.texts).encode()
    replace_file(path, [content])


def forget(config_file: Path, role: str) -> None:
    path = _path_of_copy(config_file, role)
    if _exists(path):
        path.unlink()


def forget_if_file_is_sound(config_file: Path, role: str) -> None:
    """Delete the copy at an orderly stop, unless the INI file is broken.

    A stop and a start are how a change that cannot be reloaded is meant to take effect.
    """
    try:
        load_settings(config_file, to_serve=True)
    except ConfigError:
        return
    forget(config_file, role)


def load_for_role(config_file: Path, role: str) -> tuple[Settings, bool]:
    """Return the settings to start with, and whether they are older than the file."""
    last_good = _load_copy(config_file, role)
    if last_good is None:
        return load_settings(config_file, to_serve=True), False

    try:
        settings = reload_settings(last_good)
    except ConfigError:
        return last_good, True
    forget(config_file, role)
    return settings, False


def _load_copy(config_file: Path, role: str) -> Settings | None:
    """Return None if there is no copy, or if it can no longer be used."""
    path = _path_of_copy(config_file, role)
    if not _exists(path):
        return None
    texts = json.loads(path.read_bytes())
    try:
        return load_settings(config_file, to_serve=True, texts=texts)
    except ConfigError:  # one of its models is gone, say
        return None


def _path_of_copy(config_file: Path, role: str) -> Path:
    """Each INI file and each role has a copy of its own."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    config_path = os.fsencode(config_file.absolute())
    digest = hashlib.sha256(config_path).hexdigest()
    file_name = f"{digest[:_DIGEST_LENGTH]}-{role}.json"
    return Path(cache) / "contour-node" / file_name


def _exists(path: Path) -> bool:
    """Unlike Path.exists, this does not raise if the home folder is closed to us."""
    return os.access(path, os.F_OK)
