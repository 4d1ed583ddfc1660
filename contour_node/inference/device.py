"""Choosing the processor, and getting its full speed."""

import ctypes
import sys

import torch

from contour_node.errors import ContourNodeError
from contour_node.models.manifest import Manifest

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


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


def keep_freed_memory() -> None:
    """Have glibc reuse large buffers: mapping them anew costs as much as the convolutions."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(
            _M_ARENA_MAX, 1
        )  # the arenas of further threads cannot hold large buffers
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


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
