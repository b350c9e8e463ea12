"""Adapting to the folder, batch by batch. Every input is checked before the first."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.config.build import build_method, check_method, wants_source
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.core.registry import method_name
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.image_files import images_under
from cuplot_plugin.data.loader import Transform, in_order, load
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.data.samples import FileSamples, Joined, Samples
from cuplot_plugin.data.sets.catalogue import data_set_class
from cuplot_plugin.data.sets.own_folder import side_for
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.experiment import checks, inputs, log
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.load import load_model
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.prediction import state, table

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Files:
    images: Path
    out: Path
    names: Path | None
    load_state: Path | None
    save_state: Path | None


def predict(cfg: CfgNode, files: Files, keep_order: bool) -> None:
    check_method(cfg)
    _check_outputs(files)
    paths = _image_paths(files.images)
    samples = FileSamples(files.images, paths, [0] * len(paths), upright=True)
    samples.digest(np.arange(len(paths)))  # which names any file that is no image
    with log.logging_to(None), checks.advice_on_memory(cfg):
        torch.manual_seed(cfg.RNG_SEED)  # for a model that draws random numbers itself
        device, name = set_up_device(cfg), cfg.MODEL.ADAPTATION
        model = load_model(inputs.model_request(cfg, cfg.MODEL.NUM_CLASSES))
        frame, origin = _framing(cfg, model, samples), state.origin_of(method_name(name), model)
        trial = checks.trial_batch(frame.side).to(device)
        classes = checks.check_classifies(model.to(device), trial, cfg.MODEL.NUM_CLASSES)
        names = table.read_names(files.names, classes) if files.names else model.class_names
        saved = state.read_state(files.load_state, origin) if files.load_state else None
        method = build_method(cfg, model, name, _source(cfg, model, classes, frame))
        checks.check_adapts(method, trial)
        if saved is not None:
            method.load_state_dict(saved)
        _logger.info(
            f"{name} on {cfg.MODEL.ARCH}: {len(paths)} images at {frame.side} px, {device}"
        )
        log.log_ignored(cfg)
        confidences, predicted = _adapt_to(samples, method, frame, cfg, keep_order)
        status = method.status()
        shift = "" if status.shift is None else f"; their latest shift is {status.shift:.3f}"
        _logger.info(f"{name} learned from {status.learned} of {status.seen} images{shift}")
        if failed := int(confidences.isnan().sum()):
            _logger.warning(f"{failed} predictions were not finite, and are left empty")
        table.write_predictions(files.out, paths, predicted, confidences, names)
        _logger.info(f"predictions: {files.out}")
        if files.save_state:  # last, so that a repeat after a kill never learns the folder twice
            state.write_state(files.save_state, method, origin)
            _logger.info(f"state: {files.save_state}")


def _check_outputs(files: Files) -> None:
    if files.out.suffix.lower() != ".csv" or files.out.is_dir():
        raise InputError(f"--out is {files.out}. Name a file that ends in .csv.")
    others = (path.resolve() for path in (files.names, files.load_state, files.save_state) if path)
    if files.out.resolve() in others:
        raise InputError(f"{files.out} is named twice. Give --out a file of its own.")
    checks.check_writable(files.out.parent, "--out")
    if files.save_state:
        checks.check_writable(files.save_state.parent, "--save-state")
        state.check_replaceable(files.save_state)


def _image_paths(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the images.")
    if not (paths := sorted(images_under(folder))):
        raise InputError(f"There are no images under {folder}. Name a folder of JPEGs or PNGs.")
    return paths


def _framing(cfg: CfgNode, model: Preprocessed, samples: Samples) -> Framing:
    """The model's own; or else the size of the config's data set, or of the first image."""
    set_side = getattr(data_set_class(cfg.CORRUPTION.DATASET), "side", 0)
    if model.framing and (model.side or not set_side):  # a checkpoint may be for the set's size
        return model.framing
    side = model.side or set_side or side_for(samples.read(0))
    return Framing(side, side)


def _source(
    cfg: CfgNode, model: Preprocessed, classes: int, frame: Transform
) -> SourceLoader | None:
    if not wants_source(cfg, cfg.MODEL.ADAPTATION):
        return None
    if not (cfg.SOURCE.DIR and (folder := user_path(cfg.SOURCE.DIR)).is_dir()):
        raise InputError(
            f"{cfg.MODEL.ADAPTATION} learns from source images. Name their class folders in "
            "SOURCE.DIR, or set SOURCE.ENABLED false."
        )
    labels, _ = labels_for([folder], classes)
    checks.check_class_names(model, names_by_label(labels))
    samples = class_samples(folder, labels, upright=True)
    return inputs.source_loader(cfg, Joined([samples]), frame)


def _adapt_to(
    samples: Samples, method: Adapter, frame: Transform, cfg: CfgNode, keep_order: bool
) -> tuple[Tensor, Tensor]:
    """Each sample's highest probability, and its class."""
    count = len(samples)
    order = np.arange(count) if keep_order else shuffled(count, cfg.RNG_SEED, -1)
    # Of even size: a last batch of a few images would have poor statistics.
    batches = np.array_split(order, -(-count // cfg.TEST.BATCH_SIZE))
    confidences, predicted = torch.empty(count), torch.empty(count, dtype=torch.long)
    too_uneven = 0
    pinned = device_of(method.model).type == "cuda"
    loaded = load(samples, in_order(batches), frame, cfg.TEST.NUM_WORKERS, pinned)
    with tqdm(total=count, unit="image", leave=False, disable=None) as bar:
        for index, (images, _) in zip(batches, loaded, strict=True):
            confidences[index], predicted[index] = method(images).float().cpu().softmax(1).max(1)
            bar.update(len(index))
            too_uneven += method.status().latest.too_uneven
    log.log_unlearned(too_uneven)
    return confidences, predicted
