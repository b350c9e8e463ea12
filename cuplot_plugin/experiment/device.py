"""Choosing the device, saying why a GPU cannot be used, and making its results repeat."""

import logging
import os
import shutil
import sys
import warnings

import torch
import torch.nn.functional as F
from yacs.config import CfgNode

from cuplot_plugin.base.compat import HAS_MPS_AUTOCAST
from cuplot_plugin.base.errors import InputError, explanation, first_line, is_out_of_memory

_NO_CARD = ("no NVIDIA driver", "No CUDA GPUs", "No HIP GPUs")  # torch has no error class.
_BUILDS = "(https://pytorch.org/get-started/previous-versions)"
_ON_THE_CPU = "DEVICE cpu runs without the GPU, which for a benchmark takes many hours."
_logger = logging.getLogger(__name__)


def set_up_device(cfg: CfgNode) -> torch.device:
    device = choose_device(cfg.DEVICE)
    torch.backends.cudnn.deterministic = cfg.DETERMINISM
    torch.backends.cudnn.benchmark = cfg.CUDNN.BENCHMARK and not cfg.DETERMINISM
    if device.type == "cuda":
        _set_deterministic(cfg.DETERMINISM)
        check_card()
    return device


def choose_device(name: str) -> torch.device:
    """Return the device that DEVICE asks for, without starting anything on it."""
    if name == "mps":
        _check_mps()
    if name in ("cpu", "mps"):
        return torch.device(name)
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            return torch.device("cuda")
    problem = _why_no_cuda([str(warning.message) for warning in caught])
    if name == "cuda":
        problem = problem or "torch finds no GPU. Check the driver and CUDA_VISIBLE_DEVICES."
        raise InputError(f"DEVICE is cuda, and {problem} {_ON_THE_CPU}")
    if problem:
        _logger.warning(
            f"Using the CPU, on which a benchmark takes many hours, because {problem} DEVICE cuda "
            "makes this an error, and DEVICE cpu silences it."
        )
    return torch.device("cpu")


def check_card() -> None:
    """Compute something on the GPU, since torch also lists cards that it has no code for."""
    try:
        ones = torch.ones(2, 2, 2, 2, device="cuda")
        F.conv2d(ones @ ones, ones).sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise InputError(
                f"The GPU has no free memory ({first_line(error)}). End what else runs on it, or "
                "choose another in CUDA_VISIBLE_DEVICES."
            ) from error
        raise InputError(
            f"torch {torch.__version__} cannot compute on {_describe_card()} "
            f"({first_line(error)}). Install a build of torch that supports this card and its "
            f"driver {_BUILDS}. {_ON_THE_CPU}"
        ) from error


def _describe_card() -> str:
    try:
        major, minor = torch.cuda.get_device_capability()
        name, built = torch.cuda.get_device_name(), ", ".join(torch.cuda.get_arch_list())
    except Exception:  # The driver may be what fails, and this only adds detail.
        return "the GPU"
    return f"the {name}: it is sm_{major}{minor}, and this torch is built for {built}"


def _why_no_cuda(complaints: list[str]) -> str:
    """Return why torch cannot use the GPU, or an empty text if there simply is none."""
    if not complaints and not torch.backends.cuda.is_built():
        if not shutil.which("nvidia-smi"):
            return ""
        return (
            f"torch {torch.__version__} was built without CUDA, though this machine has NVIDIA's "
            f"driver. Install a CUDA build of torch {_BUILDS}."
        )
    try:
        torch.cuda.init()  # torch warns only the first time that it is asked, but always raises.
    except (RuntimeError, AssertionError) as error:
        complaints = [*complaints, str(error)]
    if not complaints or any(sign in complaints[0] for sign in _NO_CARD):
        return ""
    cause = " ".join(complaints[0].split()).partition(" Please ")[0][:300]
    return (
        f"torch {torch.__version__}, which is built for CUDA {torch.version.cuda}, cannot start "
        f"the GPU ({cause}). Update the driver, or install a build of torch for the CUDA version "
        f"that nvidia-smi shows {_BUILDS}."
    )


def _check_mps() -> None:
    if not torch.backends.mps.is_available():
        raise InputError(
            "DEVICE is mps, and torch finds no Apple GPU. That takes a Mac with Apple silicon, and "
            "a version of macOS that this torch supports. Or set DEVICE auto."
        )
    if not HAS_MPS_AUTOCAST:
        raise InputError("DEVICE mps needs torch 2.5 or later. Upgrade it, or set DEVICE cpu.")


def _set_deterministic(on: bool) -> None:
    """Ask for deterministic kernels. An operation that has none still runs, with a warning."""
    if on:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it as it starts.
    if on != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(on, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # The fused kinds of attention keep their atomics in a mode that only warns.
    for kind in ("flash", "mem_efficient", "cudnn"):
        if enable := getattr(torch.backends.cuda, f"enable_{kind}_sdp", None):
            enable(not on)


if __name__ == "__main__":  # A sweep runs this, as its own process must hold no GPU memory.
    try:
        check_card()
    except InputError as refusal:
        print(explanation(refusal))
        sys.exit(2)
