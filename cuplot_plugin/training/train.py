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
from cuplot_plugin.base.user_code import as_input_error
from cuplot_plugin.config.build import REFERENCE_SIZE
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.schema import TRAIN_KEYS
from cuplot_plugin.data.loader import Transform, every_batch, load
from cuplot_plugin.data.samples import Joined, Samples
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.experiment import checks, inputs
from cuplot_plugin.experiment.checkpointer import Checkpointer
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.experiment.log import logging_to
from cuplot_plugin.models.load import load_model
from cuplot_plugin.models.user_file import code_sha256, model_code
from cuplot_plugin.shift.reference import MIN_REFERENCE_IMAGES
from cuplot_plugin.storage.files import remove_leftovers
from cuplot_plugin.storage.locks import lock_file_for, lock_or_refuse
from cuplot_plugin.storage.tensor_files import read_note, read_tensors, write_tensors
from cuplot_plugin.training.augmentations import augmentation
from cuplot_plugin.training.recipes import Recipe, recipe_of
from cuplot_plugin.training.trainer import Trainer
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
    """A training that is ready to start."""

    cfg: CfgNode
    recipe: Recipe
    trainer: Trainer
    device: torch.device
    training: Joined
    validation: dict[str, Samples]
    side: int
    test_transform: Transform
    note: dict[str, Any]  # This holds everything that the result depends on.


def train(cfg: CfgNode) -> Path:
    """Train the model unless that has been done already, and return its checkpoint's path."""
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
        with lock_or_refuse(lock_file_for(path), str(path)):
            if path.exists():
                _check_same_training(path, job)
                _logger.info("trained already")
            else:
                size = job.recipe.batch_size
                with memory_advice(f"TRAIN.BATCH_SIZE is {size}. Lower it or MODEL.INPUT_SIZE."):
                    _train_and_save(path, job)
        note = read_note(path)
        _logger.info(
            f"{path}: {note['validation_accuracy']:.2f}% on validation, from step {note['step']}"
        )
    return path


def _prepare(cfg: CfgNode) -> _Job:
    """Build the model, split the source data, and check that the two fit together."""
    data, device = inputs.data_set(cfg), set_up_device(cfg)
    request = inputs.model_request(cfg, data.classes)
    torch.manual_seed(cfg.TRAIN.SEED)
    start = "new_head" if cfg.TRAIN.PRETRAINED else "random"
    model = load_model(replace(request, checkpoint=None, start=start)).to(device)
    side = inputs.image_side(data, model)
    example = checks.trial_batch(side).to(device)
    checks.check_classifies(model, example, data.classes)

    by_domain, validation = inputs.source_splits(cfg, data)
    training = Joined(list(by_domain.values()))
    recipe = recipe_of(cfg.TRAIN, len(training))
    all_samples = Joined([training, *validation.values()])
    code = model_code(request.arch)
    note = {
        "arch": Path(request.arch).name,
        "code_sha256": code_sha256(request.arch),
        "imports_sha256": code.sha256 if code else None,
        "class_names": data.class_names,
        "labels_sha256": hashlib.sha256(all_samples.labels.tobytes()).hexdigest(),
        "dataset": DATA_SETS.name_of(cfg.CORRUPTION.DATASET),
        "source_domains": list(by_domain),
        "images_sha256": all_samples.digest(np.arange(len(all_samples))),
        "input": {
            "side": model.side or side,
            "mean": model.mean.flatten().tolist(),
            "std": model.std.flatten().tolist(),
        },
        "settings": {key: value_of(cfg, key) for key in _SETTINGS},
    }
    trainer = Trainer(model, recipe, example, cfg.MIXED_PRECISION)
    test_transform = partial(data.frame_source, side=side)
    return _Job(cfg, recipe, trainer, device, training, validation, side, test_transform, note)


def _check_same_training(path: Path, job: _Job) -> None:
    """Refuse a checkpoint or a saved state that came from other data or other settings."""
    note = read_note(path)
    stored = note | note.get("settings", {})
    wanted = job.note | job.note["settings"]
    del wanted["settings"]
    # A key that the file lacks was added by a later release, so it is no difference.
    different = [key for key in wanted if key in stored and stored[key] != wanted[key]]
    if different or "settings" not in note:
        why = f"its {', '.join(different)} differ" if different else "cuplot train did not write it"
        raise InputError(
            f"{path} is from another training ({why}), and is never overwritten. Choose another "
            "MODEL.CKPT_PATH, or delete it."
        )


def _train_and_save(path: Path, job: _Job) -> None:
    """Train from the saved state, if there is one, and write the best weights to `path`."""
    trainer, state_path = job.trainer, path.with_name(f"{path.name}.state")
    remove_leftovers(path)
    if state_path.exists():
        tensors, _ = read_tensors(state_path, "Delete it to train from the start.")
        _check_same_training(state_path, job)
        trainer.load_state_dict(tensors)
        _logger.info(f"continuing from step {int(trainer.steps)}")
    images = f"{len(job.training)} images of {', '.join(job.validation)}, at {job.side} px"
    _logger.info(f"training {job.cfg.MODEL.ARCH} on {images}, on {job.device}")

    with Checkpointer(state_path, lambda: (trainer.state_dict(), job.note)) as checkpointer:
        _run_phases(job, checkpointer)
        if not trainer.best_step:
            state_path.unlink(missing_ok=True)
            raise InputError("Training diverged: its weights are not finite. Lower TRAIN.LR.")
        result: dict[str, Any] = {
            "validation_accuracy": float(trainer.best_accuracy),
            "step": int(trainer.best_step),
            "version": __version__,
        }
        result |= _reference_note(job)
        write_tensors(path, trainer.best.state_dict(), job.note | result)
        state_path.unlink(missing_ok=True)


def _reference_note(job: _Job) -> dict[str, Any]:
    """Return a reference's statistics under the best weights, if there are enough images.

    Validation images are the better ones, since their labels calibrate an estimate of accuracy.
    """
    validation = Joined(list(job.validation.values()))
    is_held_out = len(validation) >= REFERENCE_SIZE // 2
    if not is_held_out and len(job.training) < MIN_REFERENCE_IMAGES:
        return {}
    model = job.trainer.model
    model.network.load_state_dict(job.trainer.best.state_dict())
    pool = validation if is_held_out else job.training
    samples = inputs.drawn(pool, REFERENCE_SIZE, job.cfg.TRAIN.SEED)
    reference = inputs.measure_reference(job.cfg, model, samples, job.test_transform, is_held_out)
    return {"reference": reference.note()}


def _run_phases(job: _Job, checkpointer: Checkpointer) -> None:
    """Take the remaining steps, and validate at intervals and at the end."""
    recipe, trainer = job.recipe, job.trainer
    total = sum(phase.steps for phase in recipe.phases)
    with tqdm(
        total=total, initial=int(trainer.steps), unit="step", leave=False, disable=None
    ) as bar:
        for phase_index in range(len(recipe.phases)):
            for loss in _run_phase(job, phase_index, checkpointer):
                bar.update()
                step = int(trainer.steps)
                if step % recipe.validate_every == 0 or step == total:
                    accuracy = _validation_accuracy(job)
                    if phase_index == len(recipe.phases) - 1:  # Earlier phases only prepare it.
                        trainer.keep_if_best(accuracy)
                    _logger.info(
                        f"step {step}/{total}: loss {loss:.3f}, {accuracy:.2f}% on validation"
                    )


def _run_phase(job: _Job, phase_index: int, checkpointer: Checkpointer) -> Iterator[Tensor]:
    """Take the steps that a phase has left, and yield the loss of each."""
    recipe, trainer, seed = job.recipe, job.trainer, job.cfg.TRAIN.SEED
    phase = recipe.phases[phase_index]
    first_step = sum(earlier.steps for earlier in recipe.phases[:phase_index])
    steps_left = max(0, first_step + phase.steps - int(trainer.steps))
    loader = SourceLoader(
        job.training,
        augmentation(phase.augmentation, job.side, job.test_transform),
        recipe.batch_size,
        seed,
        job.cfg.SOURCE.NUM_WORKERS,
        recipe.per_domain,
        keep_short=False,
        pinned=job.device.type == "cuda",
    )
    batches = islice(loader.batches_from(int(trainer.steps)), steps_left)
    for views, labels in checkpointer.between_batches(batches):
        step = int(trainer.steps)
        # Each step has its own seed, so that a resumed training draws the same dropout masks.
        torch.manual_seed(int(np.random.default_rng([seed, step, 1]).integers(2**32)))
        views, labels = to_device(views, job.device), to_device(labels, job.device)
        with as_input_error("A training step fails", "Check the model, and TRAIN.BATCH_SIZE."):
            loss = trainer.train_step(phase_index, step - first_step, views, labels)
        yield loss


def _validation_accuracy(job: _Job) -> float:
    """Return the accuracy in percent, averaged over the source domains."""
    accuracies = []
    for samples in job.validation.values():
        indices = every_batch(samples, job.recipe.batch_size)
        batches = load(samples, indices, job.test_transform, job.cfg.SOURCE.NUM_WORKERS)
        correct = sum(
            job.trainer.count_correct(images.to(job.device), labels.to(job.device))
            for images, labels in batches
        )
        accuracies.append(100 * correct / len(samples))
    return fmean(accuracies)
