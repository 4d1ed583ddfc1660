"""Models on disk: a folder each, with a manifest and its weights."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from contour_node import BUNDLED
from contour_node.catalogue.manifest import Manifest
from contour_node.errors import ContourNodeError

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
                raise ContourNodeError(f"{path} is from a newer contour-node: upgrade.") from error
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ContourNodeError(f"{path} is damaged: {where} {first['msg']}.") from error

    def __str__(self) -> str:
        manifest = self.manifest
        return f"{manifest.name} v{manifest.version} sha256:{manifest.weights_sha256[:16]}"


class Models:
    """A site's own models, and behind them the bundled ones."""

    def __init__(self, site_folder: Path) -> None:
        self.site_folder = site_folder

    def folders(self) -> dict[str, Path]:
        return {
            path.parent.name: path.parent
            for root in (BUNDLED / "models", self.site_folder)
            for path in sorted(root.glob(f"[!.]*/{MANIFEST_FILE}"))
        }

    def get(self, name: str) -> Model:
        folders = self.folders()
        if name not in folders:
            raise ContourNodeError(
                f"the model {name} is not installed; there is {', '.join(folders)}"
            )
        return Model.read(folders[name])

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
