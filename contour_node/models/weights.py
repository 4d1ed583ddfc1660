"""A model's weights on disk. Nothing here unpickles."""

import hashlib
from pathlib import Path

import safetensors.torch
from torch import Tensor

from contour_node.errors import ContourNodeError
from contour_node.models.installed import MANIFEST_FILE, WEIGHTS_FILE, Model
from contour_node.models.manifest import Manifest
from contour_node.models.network import UNet


def save_model(
    folder: Path, manifest: Manifest, folds: list[dict[str, Tensor]]
) -> Model:
    """The manifest comes last, so a model that is half written is never taken for installed."""
    tensors = {
        f"{n}.{name}": w.contiguous().cpu()
        for n, own in enumerate(folds)
        for name, w in own.items()
    }
    content = safetensors.torch.save(tensors)
    digest = hashlib.sha256(content).hexdigest()
    manifest = manifest.model_copy(
        update={"weights_sha256": digest, "folds": len(folds)}
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST_FILE).unlink(missing_ok=True)
    (folder / WEIGHTS_FILE).write_bytes(content)
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n")
    return Model(folder, manifest)


def load_networks(model: Model) -> list[UNet]:
    """One for each fold."""
    path = model.folder / WEIGHTS_FILE
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != model.manifest.weights_sha256:
        raise ContourNodeError(
            f"{path} does not match its manifest's hash: install it again."
        )
    tensors = safetensors.torch.load(content)
    return [
        network_from(
            model.manifest,
            {
                k.removeprefix(f"{n}."): w
                for k, w in tensors.items()
                if k.startswith(f"{n}.")
            },
        )
        for n in range(model.manifest.folds)
    ]


def network_from(manifest: Manifest, weights: dict[str, Tensor]) -> UNet:
    """Raises RuntimeError unless the weights fit exactly."""
    network = UNet(manifest)
    network.load_state_dict(weights)
    return network.eval()
