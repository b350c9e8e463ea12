"""Measuring forgetting: the error on clean images of a method that is not allowed to adapt."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import random_state_preserved, to_device
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.data.corruptions.registry import CLEAN
from cuplot_plugin.data.loader import Transform, in_order, load
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.data.samples import Joined, Samples, Subset
from cuplot_plugin.experiment import inputs
from cuplot_plugin.experiment.prepare import Experiment

_MIN_BATCH_SIZE = 64  # A smaller batch would measure its poor statistics, and not forgetting.


class CleanImages(NamedTuple):
    samples: Samples
    frame: Transform


def clean_images(experiment: Experiment) -> CleanImages | None:
    """Return some of the data set's clean test images, or else of its validation images."""
    cfg, data = experiment.cfg, experiment.data
    if not cfg.TEST.FORGETTING:
        return None
    try:
        if CLEAN in data.ungraded:
            samples, frame = inputs.stream_samples(data, CLEAN, 0), experiment.frame
        else:
            samples = Joined(list(inputs.source_splits(cfg, data)[1].values()))
            frame = partial(data.frame_source, side=experiment.side)
    except InputError as error:
        raise InputError(f"TEST.FORGETTING needs clean images. {error}") from error
    chosen = shuffled(len(samples), cfg.RNG_SEED, -1)[: cfg.TEST.FORGETTING]
    samples.digest(chosen)  # An unreadable image is found now.
    return CleanImages(Subset(samples, chosen), frame)


def frozen_error(method: Adapter, clean: CleanImages, experiment: Experiment) -> float:
    """Return the error in percent. The run goes on exactly as it would without this."""
    count, size = len(clean.samples), max(experiment.cfg.TEST.BATCH_SIZE, _MIN_BATCH_SIZE)
    batches, errors = in_order(np.array_split(np.arange(count), -(-count // size))), 0
    with random_state_preserved(experiment.device):
        for images, labels in load(clean.samples, batches, clean.frame, 0):
            logits = method.predict(to_device(images, experiment.device)).cpu()
            errors += int(((logits.argmax(1) != labels) | ~logits.isfinite().all(1)).sum())
    return 100 * errors / count
