"""What differs between torch 2.2, which the host benchmark pins, and later releases."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

_HAS_2_4 = hasattr(nn, "RMSNorm")

HAS_MPS_AUTOCAST = torch.__version__ >= "2.5"  # Before that, even a disabled one raises.
# On the CPU, torch 2.2 crashes in the backward pass of a GroupNorm whose input is channels-last and
# needs no gradient, as the first one's is under Tent.
HAS_CHANNELS_LAST_GROUP_NORM = torch.__version__ >= "2.5"
RMS_NORM_LAYERS = (nn.RMSNorm,) if _HAS_2_4 else ()
RMS_NORM_FUNCTIONS = (F.rms_norm,) if _HAS_2_4 else ()


def is_autocast_enabled(device_type: str) -> bool:
    if _HAS_2_4:
        return torch.is_autocast_enabled(device_type)
    return torch.is_autocast_cpu_enabled() if device_type == "cpu" else torch.is_autocast_enabled()


def is_float16_autocast(device_type: str) -> bool:
    if not is_autocast_enabled(device_type):
        return False
    if _HAS_2_4:
        return torch.get_autocast_dtype(device_type) == torch.float16
    return device_type == "cuda" and torch.get_autocast_gpu_dtype() == torch.float16


def grad_scaler(device_type: str, enabled: bool = True) -> Any:
    """Return a loss scaler, which is disabled on a device where torch has none."""
    if _HAS_2_4:
        return torch.GradScaler(device_type, enabled=enabled and device_type in ("cuda", "cpu"))
    return torch.cuda.amp.GradScaler(enabled=enabled and device_type == "cuda")


def allows_tf32(convolution: bool) -> bool:
    """Return whether TF32 is on. After torch 2.9's setting is used, the older flag raises."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    newer: Any = getattr(cudnn, "conv", None) if convolution else matmul
    if hasattr(newer, "fp32_precision"):
        return bool(newer.fp32_precision == "tf32")
    return bool((cudnn if convolution else matmul).allow_tf32)


def namespaces_allowed() -> AbstractContextManager[Any]:
    """Let a weights-only load pass the options that trainers save beside their weights."""
    allow = getattr(torch.serialization, "safe_globals", nullcontext)
    return allow([argparse.Namespace])
