"""Keeping the settings in force for a role's successor, while the INI file will not do.

`serve` hands its roles the settings itself. A role that systemd runs leaves them in its user's
cache folder, since a broken file may not even say where the data folder is.
"""

import hashlib
import json
import os
from pathlib import Path

from contour_node.config.settings import Settings, load_settings, reload_settings
from contour_node.errors import ConfigError
from contour_node.files import replace_file


def keep(settings: Settings, role: str) -> None:
    """After a reload was refused."""
    assert settings.file is not None
    path = _path_for(settings.file, role)
    path.parent.mkdir(
        mode=0o700, parents=True, exist_ok=True
    )  # the settings may hold secrets
    replace_file(path, [json.dumps(settings.texts).encode()])


def forget(config: Path, role: str) -> None:
    path = _path_for(config, role)
    if os.access(path, os.F_OK):
        path.unlink()


def forget_if_file_is_sound(config: Path, role: str) -> None:
    """At an orderly stop, which is how a change that needs a restart is meant to take effect."""
    try:
        load_settings(config, to_serve=True)
    except ConfigError:
        return
    forget(config, role)


def load_for_role(config: Path, role: str) -> tuple[Settings, bool]:
    """The settings to start with, and whether they are older than the file."""
    path = _path_for(config, role)
    if not os.access(path, os.F_OK):
        return load_settings(config, to_serve=True), False
    try:
        last_good = load_settings(
            config, to_serve=True, texts=json.loads(path.read_bytes())
        )
    except ConfigError:  # one of their models is gone, say
        return load_settings(config, to_serve=True), False
    try:
        settings = reload_settings(last_good)
    except ConfigError:
        return last_good, True
    forget(config, role)
    return settings, False


def _path_for(config: Path, role: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = hashlib.sha256(os.fsencode(config.absolute())).hexdigest()[:16]
    return cache / "contour-node" / f"{name}-{role}.json"
