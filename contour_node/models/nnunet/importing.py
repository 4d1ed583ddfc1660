"""Converting an nnU-Net v2 results folder, once, into a manifest and plain tensors."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contour_node.errors import ContourNodeError
from contour_node.models.catalogue import Profile, catalogue
from contour_node.models.manifest import Manifest
from contour_node.models.nnunet.plans import ImportOptions, manifest_from
from contour_node.models.weights import network_from

CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_best.pth")

_SCALAR = np.float64().__reduce__()[0]
# Beside tensors, a checkpoint holds the numpy numbers of its training log.
_SAFE_TYPES: list[Any] = [
    (_SCALAR, "numpy._core.multiarray.scalar"),
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8", "?")),
]
# Second names for the same tensors, and biases that instance normalisation takes away again.
_REDUNDANT = re.compile(r"all_modules\.|^decoder\.encoder\.|\.conv\.bias$")
_RENAMES = (
    (r"^(module|_orig_mod)\.", ""),
    (r"^encoder\.stem\.convs\.0", "stem"),
    (r"^encoder\.stages\.(\d+)\.(?:0\.convs|blocks)", r"encoder.\1"),
    (r"\.conv1\.", ".first."),
    (r"\.conv2\.", ".second."),
    (r"\.skip\.\d+\.", ".project."),
    (r"^decoder\.stages\.(\d+)\.convs", r"decoder.\1"),
    (r"^decoder\.transpconvs", "upsample"),
)


def find_results(folder: Path, configuration: str = "") -> Path:
    """The folder with plans.json and the folds in it, at or below the one given."""
    found = [
        plans.parent
        for plans in sorted(folder.rglob("plans.json"))
        if plans.parent.name.endswith(configuration)
        and any(plans.parent.glob("fold_*"))
    ]
    if len(found) != 1:
        listing = "".join(f"\n  {each}" for each in found)
        problem = (
            f"several; name one:{listing}"
            if found
            else "none (plans.json beside fold_*)."
        )
        raise ContourNodeError(
            f"Looking for nnU-Net v2 results in {folder}, there are {problem}"
        )
    return found[0]


def checkpoint_files(results: Path, profile: Profile) -> list[Path]:
    """The folds that the model's own tool would use."""
    numbered = sorted(
        results.glob("fold_0" if profile == "totalsegmentator" else "fold_[0-9]*")
    )
    for folds in (numbered, [results / "fold_all"])[:: -1 if profile == "cads" else 1]:
        for name in CHECKPOINTS:
            if files := [fold / name for fold in folds if (fold / name).is_file()]:
                return files
    raise ContourNodeError(f"No fold in {results} has a {' or '.join(CHECKPOINTS)}.")


def convert(
    results: Path, options: ImportOptions
) -> tuple[Manifest, list[dict[str, Tensor]]]:
    checkpoints = [
        _read_checkpoint(path) for path in checkpoint_files(results, options.profile)
    ]
    try:
        plans, dataset = (
            json.loads((results / name).read_bytes())
            for name in ("plans.json", "dataset.json")
        )
        configuration = checkpoints[0]["init_args"]["configuration"]
        mirror_axes = tuple(
            checkpoints[0].get("inference_allowed_mirroring_axes") or ()
        )
        manifest = manifest_from(plans, dataset, configuration, mirror_axes, options)
        folds = [_renamed(each["network_weights"], manifest) for each in checkpoints]
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ContourNodeError(
            f"{results} is not as nnU-Net v2 writes it: {problem}"
        ) from error
    for weights in folds:
        try:
            network_from(manifest, weights)
        except RuntimeError as error:
            raise ContourNodeError(
                f"The weights do not fit the plans; {checkpoints[0].get('trainer_name')} "
                f"may build a network of its own. {' '.join(str(error).split())[:300]}"
            ) from error
    for entry in catalogue().values():
        if (entry.dataset, entry.profile) == (plans["dataset_name"], options.profile):
            manifest = manifest.model_copy(update={"region": entry.region})
    return manifest, folds


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_SAFE_TYPES):
            checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        what = named[1] if named else "something"
        raise ContourNodeError(
            f"{path} holds {what} that is not plain data, so it is refused."
        ) from error
    except (RuntimeError, EOFError) as error:
        raise ContourNodeError(f"{path} is damaged or cut short.") from error
    checkpoint.pop("optimizer_state", None)
    return checkpoint


def _renamed(theirs: dict[str, Tensor], manifest: Manifest) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in theirs.items():
        for pattern, replacement in (
            *_RENAMES,
            (rf"^decoder\.seg_layers\.{len(manifest.stages) - 2}\.", "head."),
        ):
            name = re.sub(pattern, replacement, name)  # noqa: PLW2901
        # The other seg_layers serve only in training.
        if not _REDUNDANT.search(name) and "seg_layers" not in name:
            ours[name] = tensor.unsqueeze(2) if tensor.ndim == 4 else tensor
    for level, stage in enumerate(reversed(manifest.stages[:-1])):
        ours.setdefault(f"upsample.{level}.bias", torch.zeros(stage.width))
    return ours
