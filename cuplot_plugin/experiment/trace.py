"""trace.npz: what the report's plots need. docs/formats.md describes it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from yacs.config import CfgNode

from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.experiment.prepare import Prepared
from cuplot_plugin.experiment.tally import Tally
from cuplot_plugin.storage.files import replacing

_FORMAT_VERSION = 1


def write_trace(path: Path, cfg: CfgNode, run: Prepared, tally: Tally) -> None:
    segments, samples, errors, seconds = tally.batches.numpy().T
    arrays: dict[str, Any] = {
        "format_version": _FORMAT_VERSION,
        "batch_domain": segments.astype(np.int32),
        "batch_samples": samples.astype(np.int32),
        "batch_errors": errors.astype(np.int32),
        "batch_seconds": seconds,
        "stage_samples": tally.stages[:, 0].numpy(),
        "stage_right": tally.stages[:, 1].numpy(),
    }
    if run.unadapted is not None:
        arrays["features_before"], arrays["labels"] = _features(cfg, run, run.unadapted)
        arrays["features_after"], _ = _features(cfg, run, run.method.model)
    if len(tally.strips):
        arrays["images_first"], arrays["images_last"] = tally.strips.movedim(2, -1).numpy()
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


@torch.no_grad()
def _features(cfg: CfgNode, run: Prepared, model: nn.Module) -> tuple[Any, Any]:
    """Of a sample of the last domain, in shuffled batches however the stream is sorted."""
    segment = run.segments[-1]
    scored = segment.order[segment.samples.labels[segment.order] != NO_CLASS]
    chosen = np.random.default_rng(0).permutation(scored)[: cfg.TEST.KEEP_SAMPLES]
    batches = np.array_split(chosen, max(1, len(chosen) // max(cfg.TEST.BATCH_SIZE, 32)))
    head, features = None, []
    for images, _ in load(segment.samples, in_order(batches), run.frame, cfg.TEST.NUM_WORKERS):
        head = head or find_head(model, images.to(run.device))
        features.append(head.forward(images.to(run.device))[1].cpu())
    return torch.cat(features).numpy(), segment.samples.labels[chosen]
