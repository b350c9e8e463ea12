"""Writing trace.npz, which holds what the report's plots need. docs/formats.md describes it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.experiment.metrics import Metrics
from cuplot_plugin.experiment.prepare import Experiment
from cuplot_plugin.storage.files import replacing


def write_trace(path: Path, experiment: Experiment, metrics: Metrics) -> None:
    segments, samples, errors, seconds = metrics.batches.numpy().T
    arrays: dict[str, Any] = {
        "format_version": 1,
        "batch_domain": segments.astype(np.int32),
        "batch_samples": samples.astype(np.int32),
        "batch_errors": errors.astype(np.int32),
        "batch_seconds": seconds,
        "stage_samples": metrics.stages[:, 0].numpy(),
        "stage_right": metrics.stages[:, 1].numpy(),
    }
    if experiment.source_model is not None:
        arrays["features_before"], arrays["labels"] = _features(experiment, experiment.source_model)
        arrays["features_after"], _ = _features(experiment, experiment.method.model)
    if len(metrics.strips):
        arrays["images_first"], arrays["images_last"] = metrics.strips.movedim(2, -1).numpy()
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


@torch.no_grad()
def _features(experiment: Experiment, model: nn.Module) -> tuple[Any, Any]:
    """Return the features and labels of a sample of the last domain, from shuffled batches."""
    cfg, segment = experiment.cfg, experiment.segments[-1]
    scored = segment.order[segment.samples.labels[segment.order] != NO_CLASS]
    chosen = np.random.default_rng(0).permutation(scored)[: cfg.TEST.KEEP_SAMPLES]
    batches = np.array_split(chosen, max(1, len(chosen) // max(cfg.TEST.BATCH_SIZE, 32)))
    head, features = None, []
    loaded = load(segment.samples, in_order(batches), experiment.frame, cfg.TEST.NUM_WORKERS)
    for images, _ in loaded:
        head = head or find_head(model, images.to(experiment.device))
        features.append(head.forward(images.to(experiment.device))[1].cpu())
    return torch.cat(features).numpy(), segment.samples.labels[chosen]
