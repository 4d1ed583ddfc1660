"""Choosing between the CPU and a GPU, and the precision that is fast on each."""

import torch

from contour_node.errors import ContourNodeError


def choose_device(setting: str) -> torch.device:
    """Read `auto`, `cpu` or `cuda:N`. A GPU that is named but missing is an error."""
    if setting == "auto":
        setting = "cuda:0" if torch.cuda.is_available() else "cpu"
    device = torch.device(setting)

    if device.type == "cuda":
        gpu_number = device.index or 0
        gpu_count = torch.cuda.device_count()
        if gpu_number >= gpu_count:
            raise ContourNodeError(
                f"device = {setting}, but torch finds {gpu_count} CUDA devices."
            )
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def reduced_precision(device: torch.device, allow_bfloat16: bool) -> torch.autocast:
    """The context in which to run a network.

    A GPU runs it in half precision. A CPU runs it in bfloat16 where that is allowed and
    fast, and otherwise in full precision.
    """
    if device.type == "cuda":
        return torch.autocast("cuda", torch.float16)
    use_bfloat16 = allow_bfloat16 and has_fast_bfloat16(device)
    return torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16)
