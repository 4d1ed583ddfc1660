"""A model's weights on disk. Nothing here unpickles."""

import hashlib
from pathlib import Path

import safetensors.torch
from torch import Tensor

from contour_node.catalogue.installed import MANIFEST_FILE, WEIGHTS_FILE, Model
from contour_node.catalogue.manifest import Manifest
from contour_node.errors import ContourNodeError


def save_model(folder: Path, manifest: Manifest, weights: dict[str, Tensor]) -> Model:
    content = safetensors.torch.save({name: w.contiguous().cpu() for name, w in weights.items()})
    manifest = manifest.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS_FILE).write_bytes(content)
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n")
    return Model(folder, manifest)


def load_weights(model: Model) -> dict[str, Tensor]:
    path = model.folder / WEIGHTS_FILE
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != model.manifest.weights_sha256:
        raise ContourNodeError(f"{path} does not match its manifest's hash: install it again.")
    return safetensors.torch.load(content)
