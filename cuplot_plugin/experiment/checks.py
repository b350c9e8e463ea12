"""Finding out, before any long work, what would fail later; and saying what to do about it."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.base.errors import (
    CollapseWarning,
    InputError,
    TinyBatchWarning,
    is_out_of_memory,
    memory_advice,
)
from cuplot_plugin.base.modules import compute_logits, random_state_preserved
from cuplot_plugin.base.user_code import describe_error
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.data.locate import canonical_name
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.serving.session import Session

_TRIAL_IMAGES = 4


def trial_batch(side: int, count: int = _TRIAL_IMAGES) -> Tensor:
    """Noise, which shows what would fail at the first real batch."""
    return torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(0))


def check_classifies(model: nn.Module, trial: Tensor, classes: int) -> int:
    """Returns the model's number of classes. `classes` may be 0, for any."""
    remedy = "Check MODEL.ARCH, or set MODEL.INPUT_SIZE to the side that it takes."
    fault = f"The model fails on RGB images of {trial.shape[-1]} px"
    with blaming(fault, remedy), torch.no_grad():
        logits = compute_logits(model, trial)
    if classes not in (0, logits.shape[1]):
        raise InputError(
            f"The model has {logits.shape[1]} classes, and {classes} are expected. Check "
            "MODEL.ARCH and CORRUPTION.DATASET, or set MODEL.NUM_CLASSES."
        )
    return logits.shape[1]


def check_adapts(method: Adapter | Session, trial: Tensor) -> None:
    remedy = "Check the OPTIM keys and its options, and that the model's backward pass works."
    with blaming("The method fails on this model", remedy), warnings.catch_warnings():
        for category in (CollapseWarning, TinyBatchWarning):  # They would be about the noise.
            warnings.simplefilter("ignore", category)
        method(trial)
    method.reset()


def rehearse(method: Adapter, batch_size: int, side: int, device: torch.device) -> None:
    """A batch of the real size, which shows whether the memory is enough. It leaves no trace."""
    with random_state_preserved(device):
        check_adapts(method, trial_batch(side, batch_size).to(device))


def check_class_names(model: Preprocessed, names: Sequence[str]) -> None:
    """A class that both name must have one index. Names that differ wholly say nothing."""
    known = list(map(canonical_name, model.class_names))
    for label, (own, name) in enumerate(zip(known, map(canonical_name, names), strict=False)):
        if name != own and name in known:
            raise InputError(
                f"The folder {names[label]} has the label {label}, and the model's index for it is "
                f"{known.index(name)}. Name the class folders as in training, or by index."
            )


def advice_on_memory(cfg: CfgNode) -> AbstractContextManager[None]:
    gathers = f"ROBUST.GATHER is {cfg.ROBUST.GATHER}, and " * cfg.ROBUST.ENABLED
    return memory_advice(
        f"{gathers}TEST.BATCH_SIZE is {cfg.TEST.BATCH_SIZE}. Lower it or MODEL.INPUT_SIZE, set "
        "MIXED_PRECISION true, or use a cheaper config: cuplot_fast.yaml, tent.yaml or "
        "norm_test.yaml."
    )


def check_writable(folder: Path, key: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Nothing can be written in {existing}. Choose another {key}.")


@contextmanager
def blaming(fault: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the model may be anyone's code
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{fault} ({describe_error(error)}). {remedy}") from error
