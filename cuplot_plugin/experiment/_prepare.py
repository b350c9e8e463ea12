"""Everything that a run needs, loaded and checked. Cheap checks come before downloads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin._errors import InputError, first_line, is_out_of_memory
from cuplot_plugin._modules import logits_of
from cuplot_plugin._paths import user_path
from cuplot_plugin.config._build import build_method, check_method
from cuplot_plugin.data._cifar_c import CorruptionFolder
from cuplot_plugin.data._releases import Release, fetch_folder, find_folder, release_of
from cuplot_plugin.data._stream import Segment, Stream
from cuplot_plugin.data.corruptions._filters import SIDE
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.models._checkpoint import weights_sha256
from cuplot_plugin.models._load import ModelRequest, load_model

_TRIAL_IMAGES = 4


@dataclass(frozen=True)
class Prepared:
    method: Adapter
    device: torch.device
    data: CorruptionFolder
    segments: list[Segment]
    data_record: dict[str, Any]
    model_record: dict[str, Any]


def prepare(cfg: CfgNode) -> Prepared:
    check_method(cfg)
    release = release_of(cfg.CORRUPTION.DATASET)
    stream = Stream(
        cfg.SETTING,
        cfg.CORRUPTION.TYPE,
        cfg.CORRUPTION.SEVERITY,
        cfg.CORRUPTION.NUM_EX,
        cfg.RNG_SEED,
        cfg.TEST.DELTA_DIRICHLET,
    )
    _check_writable(user_path(cfg.SAVE_DIR))
    classes = cfg.MODEL.NUM_CLASSES or release.classes
    root = user_path(cfg.DATA_DIR)
    folder = find_folder(release, root)
    data = None if folder is None else CorruptionFolder(folder, stream.corruptions, classes)

    torch.manual_seed(cfg.RNG_SEED)  # for a model that draws random numbers itself
    torch.backends.cudnn.deterministic = cfg.DETERMINISM
    torch.backends.cudnn.benchmark = cfg.CUDNN.BENCHMARK and not cfg.DETERMINISM
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = load_model(_request(cfg, release, classes))
    model_record = {
        "sha256": weights_sha256(model.network),
        "input_size": model.side or SIDE,
        "mean": model.mean.flatten().tolist(),
        "std": model.std.flatten().tolist(),
    }
    trial = torch.rand(_TRIAL_IMAGES, 3, SIDE, SIDE).to(device)
    _check_classifies(model.to(device), trial, classes)
    method = build_method(cfg, model, cfg.MODEL.ADAPTATION)
    _check_adapts(method, trial)

    data = data or CorruptionFolder(fetch_folder(release, root), stream.corruptions, classes)
    segments = stream.segments(data.labels)
    return Prepared(method, device, data, segments, data.provenance(release), model_record)


def _request(cfg: CfgNode, release: Release, classes: int) -> ModelRequest:
    return ModelRequest(
        arch=cfg.MODEL.ARCH.strip(),
        classes=classes,
        source_dataset=release.source,
        checkpoint=user_path(cfg.MODEL.CKPT_PATH) if cfg.MODEL.CKPT_PATH else None,
        checkpoint_dir=user_path(cfg.CKPT_DIR),
        torchvision_weights=cfg.MODEL.WEIGHTS,
        side=cfg.MODEL.INPUT_SIZE,
        mean=cfg.MODEL.MEAN,
        std=cfg.MODEL.STD,
    )


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Results cannot be written in {existing}. Choose another SAVE_DIR.")


@contextmanager
def _blaming(fault: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the model may be anyone's code
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{fault} ({first_line(error)}). {remedy}") from error


def _check_adapts(method: Adapter, trial: Tensor) -> None:
    """One batch of noise shows what would fail at the first real one. Reset takes it back."""
    remedy = "Check the OPTIM keys, and that the model's backward pass works."
    with _blaming("The method fails on this model", remedy):
        method(trial)
    method.reset()
    method._take_diagnostics()


def _check_classifies(model: nn.Module, trial: Tensor, classes: int) -> None:
    remedy = "Check MODEL.ARCH, or set MODEL.INPUT_SIZE to the side that it takes."
    with _blaming(f"The model fails on RGB images of {SIDE} px", remedy), torch.no_grad():
        logits = logits_of(model, trial)
    if logits.shape[1] != classes:
        raise InputError(
            f"The model has {logits.shape[1]} classes, and {classes} are expected. Check "
            "MODEL.ARCH and CORRUPTION.DATASET, or set MODEL.NUM_CLASSES."
        )
