"""From a config to its data and its model."""

import math
import os
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin._errors import InputError, first_line, is_out_of_memory, memory_advice
from cuplot_plugin._modules import logits_of
from cuplot_plugin._paths import user_path
from cuplot_plugin.config._build import source_batch_size
from cuplot_plugin.config._schema import DEFAULTS
from cuplot_plugin.data._loader import Transform
from cuplot_plugin.data._locate import spelling
from cuplot_plugin.data._samples import Joined, Samples, Subset, split
from cuplot_plugin.data._source import SourceLoader
from cuplot_plugin.data.sets._catalogue import open_data_set
from cuplot_plugin.data.sets._image_set import DataRequest, ImageSet
from cuplot_plugin.data.sets._own_folder import OwnFolder
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.models._load import ModelRequest
from cuplot_plugin.models._preprocess import Preprocessed

_TRIAL_IMAGES = 4


def data_set(cfg: CfgNode) -> ImageSet:
    domains = cfg.CORRUPTION.TYPE
    request = DataRequest(
        cfg.CORRUPTION.DATASET,
        user_path(cfg.DATA_DIR),
        domains=() if domains == DEFAULTS["CORRUPTION.TYPE"] else domains,
        classes=cfg.MODEL.NUM_CLASSES,
        whole=cfg.CORRUPTION.NUM_EX != -1 or "correlated" in cfg.SETTING,  # as the host decides
        source_folder=user_path(cfg.SOURCE.DIR) if cfg.SOURCE.DIR else None,
    )
    return open_data_set(request)


def source_splits(cfg: CfgNode, data: ImageSet) -> tuple[dict[str, Samples], dict[str, Samples]]:
    """The source's training and validation images, each by domain."""
    training, validation = {}, {}
    for name, samples in data.source().items():
        parts = split(samples, cfg.SOURCE.VALIDATION, cfg.SOURCE.SPLIT_SEED)
        if not all(parts):
            raise InputError(
                f"The source domain {name} has {len(samples)} images, too few to hold out "
                f"{cfg.SOURCE.VALIDATION:.0%}. Add images, or change SOURCE.VALIDATION."
            )
        training[name], validation[name] = parts
    return training, validation


def method_source(cfg: CfgNode, data: ImageSet, side: int) -> SourceLoader:
    """What RMT and EATA get. Where they may be tuned on validation images, those stay out."""
    whole = data.graded and cfg.TEST.SPLIT == "test"
    samples = Joined(list((data.source() if whole else source_splits(cfg, data)[0]).values()))
    return source_loader(cfg, samples, partial(data.frame_source, side=side))


def source_loader(cfg: CfgNode, samples: Joined, frame: Transform) -> SourceLoader:
    count, wanted = len(samples), cfg.SOURCE.NUM_SAMPLES
    if wanted == 0:
        raise InputError("SOURCE.NUM_SAMPLES is 0. Give -1 for all, or set SOURCE.ENABLED false.")
    kept = min(count, wanted) if wanted > 0 else math.ceil(count * cfg.SOURCE.PERCENTAGE)
    if kept < count:
        chosen = random.Random(cfg.RNG_SEED).sample(range(count), kept)
        samples = Joined([Subset(samples, np.array(chosen))])
    return SourceLoader(
        samples, frame, source_batch_size(cfg), cfg.RNG_SEED, cfg.SOURCE.NUM_WORKERS
    )


def model_request(cfg: CfgNode, classes: int) -> ModelRequest:
    return ModelRequest(
        arch=cfg.MODEL.ARCH.strip(),
        classes=classes,
        source_dataset=re.sub("_(c|m35)$", "", cfg.CORRUPTION.DATASET),
        checkpoint=user_path(cfg.MODEL.CKPT_PATH) if cfg.MODEL.CKPT_PATH else None,
        checkpoint_dir=user_path(cfg.CKPT_DIR),
        torchvision_weights=cfg.MODEL.WEIGHTS,
        side=cfg.MODEL.INPUT_SIZE,
        mean=tuple(cfg.MODEL.MEAN),
        std=tuple(cfg.MODEL.STD),
    )


def image_side(data: ImageSet, model: Preprocessed) -> int:
    """What images are read at. Where that is not the model's side, the model resizes them."""
    if isinstance(data, OwnFolder) and model.framing:
        return model.framing.side
    return data.side if data.fixed_side else model.side or data.side


def stream_frame(cfg: CfgNode, data: ImageSet, model: Preprocessed, side: int) -> Transform:
    """A published set has its protocol. The user's photos are framed as their model expects."""
    if cfg.TEST.SPLIT == "validation":
        return partial(data.frame_source, side=side)
    if isinstance(data, OwnFolder) and model.framing:
        return model.framing
    return partial(data.frame, side=side)


def set_up_device(cfg: CfgNode) -> torch.device:
    torch.backends.cudnn.deterministic = cfg.DETERMINISM
    torch.backends.cudnn.benchmark = cfg.CUDNN.BENCHMARK and not cfg.DETERMINISM
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def trial_batch(side: int) -> Tensor:
    """Noise, which shows what would fail at the first real batch."""
    return torch.rand(_TRIAL_IMAGES, 3, side, side, generator=torch.Generator().manual_seed(0))


def check_classifies(model: nn.Module, trial: Tensor, classes: int) -> int:
    """Returns the model's number of classes. `classes` may be 0, for any."""
    remedy = "Check MODEL.ARCH, or set MODEL.INPUT_SIZE to the side that it takes."
    fault = f"The model fails on RGB images of {trial.shape[-1]} px"
    with blaming(fault, remedy), torch.no_grad():
        logits = logits_of(model, trial)
    if classes not in (0, logits.shape[1]):
        raise InputError(
            f"The model has {logits.shape[1]} classes, and {classes} are expected. Check "
            "MODEL.ARCH and CORRUPTION.DATASET, or set MODEL.NUM_CLASSES."
        )
    return logits.shape[1]


def check_adapts(method: Adapter, trial: Tensor) -> None:
    remedy = "Check the OPTIM keys, and that the model's backward pass works."
    method._is_first_batch = False  # the trial is tiny, and no cause for a warning
    with blaming("The method fails on this model", remedy):
        method(trial)
    method.reset()
    method._take_diagnostics()
    method._is_first_batch = True
    if method._robust is not None:
        method._robust.unlearned = 0


def check_class_names(model: Preprocessed, names: Sequence[str]) -> None:
    """A class that both name must have one index. Names that differ wholly say nothing."""
    known = list(map(spelling, model.class_names))
    for label, (own, name) in enumerate(zip(known, map(spelling, names), strict=False)):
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
        raise InputError(f"{fault} ({first_line(error)}). {remedy}") from error
