"""Training the model of a config, into the file that its MODEL.CKPT_PATH names."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError, memory_advice
from cuplot_plugin.base.modules import to_device
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.schema import TRAIN_KEYS
from cuplot_plugin.data.loader import Transform, every_batch, load
from cuplot_plugin.data.samples import Joined, Samples
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.experiment import checks, inputs
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.experiment.log import logging_to
from cuplot_plugin.experiment.resume import Saver, locked, remove_leftovers
from cuplot_plugin.models.load import load_model
from cuplot_plugin.models.user_file import code_sha256, model_code
from cuplot_plugin.storage.tensor_files import read_note, read_tensors, write_tensors
from cuplot_plugin.training.augmentations import augmentation
from cuplot_plugin.training.recipes import Recipe, recipe_of
from cuplot_plugin.training.trainee import Trainee
from cuplot_plugin.version import __version__

_SETTINGS = (
    *TRAIN_KEYS,
    "SOURCE.VALIDATION",
    "SOURCE.SPLIT_SEED",
    "MODEL.WEIGHTS",
    "MODEL.TRANSFORM_INPUT",
    "MIXED_PRECISION",
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    cfg: CfgNode
    recipe: Recipe
    trainee: Trainee
    device: torch.device
    training: Joined
    validation: dict[str, Samples]
    side: int
    frame: Transform
    note: dict[str, Any]  # all that the result depends on


def train(cfg: CfgNode) -> Path:
    if not cfg.MODEL.CKPT_PATH.endswith(".safetensors"):
        raise InputError(
            f"MODEL.CKPT_PATH is {cfg.MODEL.CKPT_PATH!r}. Set it to the .safetensors file that "
            "training is to write."
        )
    path = user_path(cfg.MODEL.CKPT_PATH)
    checks.check_writable(path.parent, "MODEL.CKPT_PATH")
    with logging_to(None):
        job = _prepare(cfg)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock"), str(path)):
            if path.exists():
                _refuse_another(path, job)
                _logger.info("trained already")
            else:
                size = job.recipe.batch_size
                with memory_advice(f"TRAIN.BATCH_SIZE is {size}. Lower it or MODEL.INPUT_SIZE."):
                    _train_to(path, job)
        note = read_note(path)
        _logger.info(
            f"{path}: {note['validation_accuracy']:.2f}% on validation, from step {note['step']}"
        )
    return path


def _prepare(cfg: CfgNode) -> _Job:
    data, device = inputs.data_set(cfg), set_up_device(cfg)
    request = inputs.model_request(cfg, data.classes)
    torch.manual_seed(cfg.TRAIN.SEED)
    start = "new_head" if cfg.TRAIN.PRETRAINED else "random"
    model = load_model(replace(request, checkpoint=None, start=start)).to(device)
    side = inputs.image_side(data, model)
    trial = checks.trial_batch(side).to(device)
    checks.check_classifies(model, trial, data.classes)
    by_domain, validation = inputs.source_splits(cfg, data)
    training = Joined(list(by_domain.values()))
    recipe = recipe_of(cfg.TRAIN, len(training))
    everything = Joined([training, *validation.values()])
    note = {
        "arch": Path(request.arch).name,
        "code_sha256": code_sha256(request.arch),
        "imports_sha256": code.sha256 if (code := model_code(request.arch)) else None,
        "class_names": data.class_names,
        "labels_sha256": hashlib.sha256(everything.labels.tobytes()).hexdigest(),
        "dataset": DATA_SETS.name_of(cfg.CORRUPTION.DATASET),
        "source_domains": list(by_domain),
        "images_sha256": everything.digest(np.arange(len(everything))),
        "input": {
            "side": model.side or side,
            "mean": model.mean.flatten().tolist(),
            "std": model.std.flatten().tolist(),
        },
        "settings": {key: value_of(cfg, key) for key in _SETTINGS},
    }
    trainee = Trainee(model, recipe, trial, cfg.MIXED_PRECISION)
    frame = partial(data.frame_source, side=side)
    return _Job(cfg, recipe, trainee, device, training, validation, side, frame, note)


def _refuse_another(path: Path, job: _Job) -> None:
    note = read_note(path)
    stored, wanted = (one | one.get("settings", {}) for one in (note, job.note))
    # A key that the file lacks is one that a later release has added.
    different = [
        key for key in wanted if key != "settings" and stored.get(key, wanted[key]) != wanted[key]
    ]
    if different or "settings" not in note:
        how = f"its {', '.join(different)} differ" if different else "cuplot train did not write it"
        raise InputError(
            f"{path} is from another training ({how}), and is never overwritten. Choose another "
            "MODEL.CKPT_PATH, or delete it."
        )


def _train_to(path: Path, job: _Job) -> None:
    trainee, state = job.trainee, path.with_name(f"{path.name}.state")
    remove_leftovers(path)
    if state.exists():
        tensors, _ = read_tensors(state, "Delete it to train from the start.")
        _refuse_another(state, job)
        trainee.load_state_dict(tensors)
        _logger.info(f"continuing from step {int(trainee.steps)}")
    sizes = f"{len(job.training)} images of {', '.join(job.validation)}, at {job.side} px"
    _logger.info(f"training {job.cfg.MODEL.ARCH} on {sizes}, on {job.device}")
    total = sum(phase.steps for phase in job.recipe.phases)
    with (
        Saver(state, lambda: (trainee.state_dict(), job.note)) as saver,
        tqdm(
            total=total, initial=int(trainee.steps), unit="step", leave=False, disable=None
        ) as bar,
    ):
        for at in range(len(job.recipe.phases)):
            for loss in _steps_of_phase(job, at, saver):
                bar.update()
                steps = int(trainee.steps)
                if steps % job.recipe.validate_every == 0 or steps == total:
                    accuracy = _validate(job)
                    if at == len(job.recipe.phases) - 1:  # an earlier phase is not the recipe's
                        trainee.keep_if_best(accuracy)
                    _logger.info(
                        f"step {steps}/{total}: loss {loss:.3f}, {accuracy:.2f}% on validation"
                    )
        if not trainee.best_step:
            state.unlink(missing_ok=True)
            raise InputError("Training diverged: its weights are not finite. Lower TRAIN.LR.")
        result = {
            "validation_accuracy": float(trainee.best_accuracy),
            "step": int(trainee.best_step),
            "version": __version__,
        }
        write_tensors(path, trainee.best.state_dict(), job.note | result)
        state.unlink(missing_ok=True)


def _steps_of_phase(job: _Job, at: int, saver: Saver) -> Iterator[Tensor]:
    """Take the steps that the phase has left, and yield the loss of each."""
    recipe, trainee, seed = job.recipe, job.trainee, job.cfg.TRAIN.SEED
    start = sum(phase.steps for phase in recipe.phases[:at])
    left = max(0, start + recipe.phases[at].steps - int(trainee.steps))
    views = augmentation(recipe.phases[at].augmentation, job.side, job.frame)
    workers = job.cfg.SOURCE.NUM_WORKERS
    loader = SourceLoader(
        job.training,
        views,
        recipe.batch_size,
        seed,
        workers,
        recipe.per_domain,
        keep_short=False,
        pinned=job.device.type == "cuda",
    )
    for images, labels in saver.between_batches(
        islice(loader.batches_from(int(trainee.steps)), left)
    ):
        step = int(trainee.steps)
        torch.manual_seed(int(np.random.default_rng([seed, step, 1]).integers(2**32)))  # dropout
        images, labels = to_device(images, job.device), to_device(labels, job.device)
        with checks.blaming("A training step fails", "Check the model, and TRAIN.BATCH_SIZE."):
            loss = trainee.learn(at, step - start, images, labels)
        yield loss


def _validate(job: _Job) -> float:
    """The mean over source domains of the accuracy, in percent."""
    accuracies = []
    for samples in job.validation.values():
        orders = every_batch(samples, job.recipe.batch_size)
        right = sum(
            job.trainee.count_right(images.to(job.device), labels.to(job.device))
            for images, labels in load(samples, orders, job.frame, job.cfg.SOURCE.NUM_WORKERS)
        )
        accuracies.append(100 * right / len(samples))
    return fmean(accuracies)
