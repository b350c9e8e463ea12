"""Turning a config into its data set, its source images and its request for a model."""

import logging
import math
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.config.build import source_batch_size
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.own_keys import data_set_keys
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.data.loader import Transform, every_batch, load
from cuplot_plugin.data.pairs import as_samples
from cuplot_plugin.data.samples import Joined, Samples, Subset, split
from cuplot_plugin.data.sets.corrupted_folder import CorruptedFolder
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet
from cuplot_plugin.data.sets.registry import open_data_set
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.experiment.prompts import prompts_of
from cuplot_plugin.models.clip import ZeroShotClip
from cuplot_plugin.models.load import ModelRequest
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.shift.reference import Reference

_logger = logging.getLogger(__name__)


def data_set(cfg: CfgNode) -> ImageSet:
    return open_data_set(data_request(cfg))


def data_request(cfg: CfgNode) -> DataRequest:
    domains = cfg.CORRUPTION.TYPE
    return DataRequest(
        cfg.CORRUPTION.DATASET,
        user_path(cfg.DATA_DIR),
        domains=() if domains == DEFAULTS["CORRUPTION.TYPE"] else domains,
        classes=cfg.MODEL.NUM_CLASSES,
        whole=cfg.CORRUPTION.NUM_EX != -1 or "correlated" in cfg.SETTING,  # As in the host.
        source_folder=user_path(cfg.SOURCE.DIR) if cfg.SOURCE.DIR else None,
        settings={key: value_of(cfg, key) for key in data_set_keys(cfg.CORRUPTION.DATASET)},
        class_order=cfg.CORRUPTION.CLASS_ORDER,
        mask_classes=cfg.CORRUPTION.MASK,
    )


def stream_samples(data: ImageSet, domain: str, severity: int) -> Samples:
    samples = as_samples(data.samples(domain, severity))
    if (highest := samples.labels.max()) >= data.classes:
        raise InputError(
            f"{domain} has the label {highest}, and {data.classes} classes. Number them from 0."
        )
    return samples


def source_splits(cfg: CfgNode, data: ImageSet) -> tuple[dict[str, Samples], dict[str, Samples]]:
    """Return the source's training and validation images, each by domain."""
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
    return source_loader(cfg, _method_samples(cfg, data), partial(data.frame_source, side=side))


def method_reference(cfg: CfgNode, data: ImageSet, count: int) -> Samples:
    """Return so many of the source images, which RNG_SEED draws."""
    return drawn(_method_samples(cfg, data), count, cfg.RNG_SEED)


def measure_reference(
    cfg: CfgNode, model: Preprocessed, samples: Samples, frame: Transform, has_labels: bool = False
) -> Reference:
    batches = load(samples, every_batch(samples, 64), frame, cfg.SOURCE.NUM_WORKERS)
    return Reference.of(model, batches if has_labels else (images for images, _ in batches))


def drawn(samples: Samples, count: int, seed: int) -> Samples:
    """Return a random choice of at most `count` samples."""
    if count >= len(samples):
        return samples
    return Subset(samples, np.array(random.Random(seed).sample(range(len(samples)), count)))


def _method_samples(cfg: CfgNode, data: ImageSet) -> Joined:
    """Return a method's source images, without any validation images that it may be tuned on."""
    uses_all = data.graded and cfg.TEST.SPLIT == "test"
    domains = data.source() if uses_all else source_splits(cfg, data)[0]
    return Joined(list(domains.values()))


def source_loader(cfg: CfgNode, samples: Joined, frame: Transform) -> SourceLoader:
    count, wanted = len(samples), cfg.SOURCE.NUM_SAMPLES
    if wanted == 0:
        raise InputError("SOURCE.NUM_SAMPLES is 0. Give -1 for all, or set SOURCE.ENABLED false.")
    kept = min(count, wanted) if wanted > 0 else math.ceil(count * cfg.SOURCE.PERCENTAGE)
    if kept < count:
        samples = Joined([drawn(samples, kept, cfg.RNG_SEED)])
    return SourceLoader(
        samples, frame, source_batch_size(cfg), cfg.RNG_SEED, cfg.SOURCE.NUM_WORKERS
    )


def model_request(
    cfg: CfgNode, classes: int, data: ImageSet | None = None, names_file: Path | None = None
) -> ModelRequest:
    """Return the config's model. A CLIP may take its class names from the last two arguments."""
    return ModelRequest(
        arch=cfg.MODEL.ARCH.strip(),
        classes=classes,
        source_dataset=re.sub("_(c|m35)$|(?<=^imagenet)_(r|a|v2|k)$", "", cfg.CORRUPTION.DATASET),
        checkpoint=user_path(cfg.MODEL.CKPT_PATH) if cfg.MODEL.CKPT_PATH else None,
        checkpoint_dir=user_path(cfg.CKPT_DIR),
        torchvision_weights=cfg.MODEL.WEIGHTS,
        side=cfg.MODEL.INPUT_SIZE,
        mean=tuple(cfg.MODEL.MEAN),
        std=tuple(cfg.MODEL.STD),
        checkpoint_key=cfg.MODEL.CKPT_KEY,
        transform_input=cfg.MODEL.TRANSFORM_INPUT,
        prompts=prompts_of(cfg, data, names_file),
    )


def image_side(data: ImageSet, model: Preprocessed) -> int:
    """Return the size at which images are read. If the model takes another, it resizes them."""
    if model.framing and (data.framed_by_model or isinstance(model.network, ZeroShotClip)):
        return model.framing.side
    return data.side if data.fixed_side else model.side or data.side


def stream_frame(cfg: CfgNode, data: ImageSet, model: Preprocessed, side: int) -> Transform:
    """Return the resize and crop of a published set's protocol, or else the model's own."""
    if cfg.TEST.SPLIT == "validation":
        return partial(data.frame_source, side=side)
    if isinstance(data, CorruptedFolder):
        if side != data.side:
            _logger.warning(
                f"The images were corrupted at {data.side} px, and resizing them to {side} changes "
                f"the corruptions' strength. Corrupt them with --side {side}."
            )
    elif data.framed_by_model and model.framing:
        return model.framing
    if model.framing and isinstance(model.network, ZeroShotClip):  # As in the host, for any set.
        return model.framing
    return partial(data.frame, side=side)
