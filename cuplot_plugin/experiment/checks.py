"""Finding out before any long work what would fail later, and saying what to do about it."""

import os
import warnings
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.base.errors import (
    ClassCountError,
    CollapseWarning,
    InputError,
    TinyBatchWarning,
    memory_advice,
)
from cuplot_plugin.base.modules import compute_logits, random_state_preserved
from cuplot_plugin.base.not_classifiers import refuse_other_outputs
from cuplot_plugin.base.user_code import as_input_error
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.serving.session import Session


def trial_batch(size: int | tuple[int, int], count: int = 4) -> Tensor:
    """Return images of noise, on which to try a model or a method. One number means a square."""
    height, width = (size, size) if isinstance(size, int) else size
    return torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(0))


def check_classifies(model: nn.Module, trial: Tensor, classes: int) -> int:
    """Return the model's number of classes, which must be `classes` unless that is 0."""
    problem = f"The model fails on RGB images of {trial.shape[-1]} px"
    remedy = "Check MODEL.ARCH, or set MODEL.INPUT_SIZE to the side that it takes."
    with as_input_error(problem, remedy), torch.no_grad():
        logits = compute_logits(model, trial)
        refuse_other_outputs(model, trial)
    if classes not in (0, logits.shape[1]):
        raise ClassCountError(
            f"The model has {logits.shape[1]} classes, and {classes} are expected. Check "
            "MODEL.ARCH and CORRUPTION.DATASET, or set MODEL.NUM_CLASSES."
        )
    return logits.shape[1]


def check_adapts(method: Adapter | Session, trial: Tensor) -> None:
    """Let the method learn from the trial batch, and then reset it."""
    remedy = "Check the OPTIM keys and its options, and that the model's backward pass works."
    with as_input_error("The method fails on this model", remedy), warnings.catch_warnings():
        for category in (CollapseWarning, TinyBatchWarning):  # They would be about the noise.
            warnings.simplefilter("ignore", category)
        method(trial)
    method.reset()


def dry_run(method: Adapter, batch_size: int, side: int, device: torch.device) -> None:
    """Try a batch of the real size, to show whether it fits in memory. This changes no result."""
    with random_state_preserved(device):
        check_adapts(method, trial_batch(side, batch_size).to(device))


def advice_on_memory(cfg: CfgNode) -> AbstractContextManager[None]:
    size = f"TEST.BATCH_SIZE is {cfg.TEST.BATCH_SIZE}"
    if cfg.ROBUST.ENABLED:
        size = f"ROBUST.GATHER is {cfg.ROBUST.GATHER}, and {size}"
    return memory_advice(
        f"{size}. Lower it or MODEL.INPUT_SIZE, set MIXED_PRECISION true, or use a cheaper config: "
        "cuplot_fast.yaml, tent.yaml or norm_test.yaml."
    )


def check_writable(folder: Path, key: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Nothing can be written in {existing}. Choose another {key}.")
