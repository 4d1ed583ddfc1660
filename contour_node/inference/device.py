"""Choosing the processor, and getting its full speed."""

import torch

from contour_node.errors import ContourNodeError
from contour_node.models.manifest import Manifest


def choose_device(setting: str) -> torch.device:
    """`auto`, `cpu` or `cuda:N`. A GPU that was named and is missing is an error."""
    if setting == "auto":
        setting = "cuda:0" if torch.cuda.is_available() else "cpu"
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ContourNodeError(
            f"device = {setting}, but torch finds {torch.cuda.device_count()} CUDA devices."
        )
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def reduced_precision(device: torch.device, manifest: Manifest) -> torch.autocast:
    """Half precision on a GPU. On a processor bfloat16, but only for our own networks, which
    were trained in it: it is too coarse to reproduce a published model's voxels.
    """
    if device.type == "cuda":
        return torch.autocast("cuda", torch.float16)
    return torch.autocast(
        "cpu", torch.bfloat16, not manifest.nnunet and has_fast_bfloat16(device)
    )
