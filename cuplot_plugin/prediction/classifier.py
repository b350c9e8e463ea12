"""A config's model, made ready to classify the user's own images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.config.build import build_method, reference_size, takes_reference, wants_source
from cuplot_plugin.config.own_keys import METHOD
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.data.samples import Indices, Joined, Samples
from cuplot_plugin.data.sets.own_folder import side_for
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.data.video import VideoSamples
from cuplot_plugin.experiment import checks, inputs
from cuplot_plugin.experiment.class_checks import check_class_names
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.load import load_model
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.reference import find_reference
from cuplot_plugin.prediction.table import read_names
from cuplot_plugin.serving.session import Session
from cuplot_plugin.shift.reference import Reference

_Batch = tuple[Indices, Tensor]


@dataclass(frozen=True)
class Classifier:
    model: Preprocessed
    frame: Framing
    classes: int
    names: Sequence[str]  # This is empty if the classes have none.
    trial: Tensor  # Methods are tried on this batch of noise before they get the images.
    reference: Reference | None

    @classmethod
    def load(
        cls, cfg: CfgNode, samples: Samples, usual: Folder | None, names_file: Path | None
    ) -> Self:
        torch.manual_seed(cfg.RNG_SEED)  # The model may draw random numbers.
        device = set_up_device(cfg)
        model = load_model(inputs.model_request(cfg, cfg.MODEL.NUM_CLASSES, names_file=names_file))
        frame = _framing(cfg, model, samples)
        trial = checks.trial_batch(frame.size).to(device)
        classes = checks.check_classifies(model.to(device), trial, cfg.MODEL.NUM_CLASSES)
        names = read_names(names_file, classes) if names_file else model.class_names
        reference = find_reference(cfg, model, frame, usual, names, classes)
        return cls(model, frame, classes, names, trial, reference)

    def start_session(self, cfg: CfgNode, keeps_source: bool = False) -> Session:
        """Wrap the model in the config's method. Call `unwrap` before starting another.

        `keeps_source` asks for monitoring and a routed export, which cuplot_auto always has.
        """
        name, source = cfg.MODEL.ADAPTATION, self._source(cfg)
        reference = self.reference if keeps_source or takes_reference(cfg, name) else None
        if reference is None and cfg.SOURCE.REFERENCE and reference_size(cfg, name):
            raise InputError(
                "The config takes a reference. Name its images' folder in --reference."
            )
        build = partial(build_method, cfg, name=name, source=source, reference=reference)
        needs_copy = keeps_source and not traits_of(method_class(name)).restores
        session = Session(self.model, build, needs_copy)
        try:
            checks.check_adapts(session, self.trial)
        except InputError:
            session.unwrap()
            raise
        return session

    def batches(self, cfg: CfgNode, samples: Samples, order: Indices) -> Iterator[_Batch]:
        """Yield batches of even size, since a small last one would have poor statistics."""
        batches = np.array_split(order, math.ceil(len(order) / cfg.TEST.BATCH_SIZE))
        pinned = device_of(self.model).type == "cuda"
        workers = 0 if isinstance(samples, VideoSamples) else cfg.TEST.NUM_WORKERS
        loaded = load(samples, in_order(batches), self.frame, workers, pinned)
        with tqdm(total=len(order), leave=False, unit="image", disable=None) as bar:
            for index, (images, _) in zip(batches, loaded, strict=True):
                yield index, images
                bar.update(len(index))

    def _source(self, cfg: CfgNode) -> SourceLoader | None:
        if not wants_source(cfg, cfg.MODEL.ADAPTATION):
            return None
        if not (cfg.SOURCE.DIR and (folder := user_path(cfg.SOURCE.DIR)).is_dir()):
            raise InputError(
                f"{cfg.MODEL.ADAPTATION} learns from source images. Name their class folders in "
                "SOURCE.DIR, or set SOURCE.ENABLED false."
            )
        labels, _ = labels_for([folder], self.classes, cfg.CORRUPTION.CLASS_ORDER)
        check_class_names(self.model, names_by_label(labels))
        samples = class_samples(folder, labels, upright=True)
        return inputs.source_loader(cfg, Joined([samples]), self.frame)


def for_own_images(values: dict[str, Any], keep_order: bool) -> dict[str, Any]:
    """Add the defaults of `predict` and `check` to a config's values.

    With --keep-order, every method but the unadapted model gets the temporal prior.
    """
    is_temporal = keep_order and values.get(METHOD, DEFAULTS[METHOD]) != "source"
    return {"CORRUPTION.DATASET": "folder", "TEST.TEMPORAL": is_temporal} | values


def feeding_order(count: int, seed: int, keep_order: bool) -> Indices:
    return np.arange(count) if keep_order else shuffled(count, seed, -1)


def _framing(cfg: CfgNode, model: Preprocessed, samples: Samples) -> Framing:
    """Return the model's own frame, or else a square for the data set or for the first image."""
    set_side = getattr(data_set_class(cfg.CORRUPTION.DATASET), "side", 0)
    if model.framing and (model.side or not set_side):  # A checkpoint may be for the set's size.
        return model.framing
    side = model.side or set_side or side_for(samples.read(0))
    return Framing(side, side)
