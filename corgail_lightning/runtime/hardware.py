"""Settings that depend on the machine."""

import ctypes
import platform
from typing import Literal

import torch

from corgail_lightning.runtime import private

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def fastest_precision(heavy: bool, device: str) -> Literal["bf16-mixed", "32-true"]:
    """bf16 for `heavy` updates, where it is multiplied natively. Light ones lose by the casts."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and private.cpu_multiplies_bf16()
    return "bf16-mixed" if heavy and native else "32-true"


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch of frames to the system, only to fault it in again.

    It cannot be undone, so it is only for a process of our own.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * 2**20)
