"""Models on disk: a folder each, with a manifest and its weights."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from contour_node.errors import ContourNodeError
from contour_node.installation import BUNDLED
from contour_node.models.catalogue import catalogue, members
from contour_node.models.manifest import Manifest, Provenance
from contour_node.structures.aliases import usable_names

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    folder: Path
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> "Model":
        path = folder / MANIFEST_FILE
        try:
            return cls(folder, Manifest.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            if any(each["loc"] == ("format_version",) for each in error.errors()):
                raise ContourNodeError(
                    f"{path} is from a newer contour-node: upgrade."
                ) from error
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ContourNodeError(
                f"{path} is damaged: {where} {first['msg']}."
            ) from error

    def __str__(self) -> str:
        manifest = self.manifest
        return (
            f"{manifest.name} v{manifest.version} sha256:{manifest.weights_sha256[:16]}"
        )


class Models:
    """A site's own models, and behind them the bundled ones."""

    def __init__(self, site_folder: Path, config_file: Path | None = None) -> None:
        self.site_folder = site_folder
        self._option = f" -c {shlex.quote(str(config_file))}" if config_file else ""

    def folders(self) -> dict[str, Path]:
        return {
            path.parent.name: path.parent
            for root in (BUNDLED / "models", self.site_folder)
            for path in sorted(root.glob(f"[!.]*/{MANIFEST_FILE}"))
        }

    def get(self, name: str) -> Model:
        if folder := self.folders().get(name):
            return Model.read(folder)
        raise ContourNodeError(self.advice_for([name]))

    def advice_for(self, missing: list[str]) -> str:
        if all(map(members, missing)):
            return (
                f"run `contour-node models install {' '.join(missing)}{self._option}`"
            )
        here = ", ".join(self.folders())
        return f"the model {', '.join(missing)} is not installed; there is {here}"

    def needed_by(self, names: Iterable[str]) -> list[str]:
        """These models, and the ones that find their regions."""
        needed, folders = list(names), self.folders()
        for name in needed.copy():
            about = (
                self.get(name).manifest if name in folders else catalogue().get(name)
            )
            needed += [about.region.model] if about and about.region else []
        return list(dict.fromkeys(needed))

    def describe(self, name: str) -> dict[str, Any]:
        if name in catalogue() and name not in self.folders():
            entry = catalogue()[name]
            labels = usable_names(entry.label_names)
            about = {"state": "available", "modality": entry.modality, "labels": labels}
            provenance = Provenance(
                source=entry.url, licence=entry.licence, citation=entry.citation
            )
            return {"name": name} | about | provenance.model_dump()
        model = self.get(name)
        manifest = model.manifest
        return {
            "name": name,
            "state": "installed"
            if model.folder.parent == self.site_folder
            else "bundled",
            "version": manifest.version,
            "modality": manifest.modality,
            "labels": manifest.label_names,
            "weights_sha256": manifest.weights_sha256,
        } | manifest.provenance.model_dump()

    def folder_for(self, name: str) -> Path:
        """Where a new model of this name belongs."""
        if (
            not re.fullmatch(r"[a-z0-9]+([-_][a-z0-9]+)*", name)
            or len(name) > 32
            or name == "image"
        ):
            raise ContourNodeError(
                f"A model cannot be called {name!r}: use up to 32 lower-case letters, digits, "
                "- and _, and not the word image."
            )
        return self.site_folder / name
