"""A job of the suite, as tensors: its model, its clean images and a reference."""

import argparse
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from benchmarks._streams import model_and_stream
from cuplot_plugin.config.build import REFERENCE_SIZE
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.data.loader import every_batch, load
from cuplot_plugin.experiment import inputs

CONFIG = "suite/jobs/{job}.yaml"
_HELD_OUT_SEED = 77  # It draws other images than the stream's, where there are enough.
_PLAIN_STREAM = ["SETTING", "continual", "CORRUPTION.CLASSES", 0]
_PLAIN_STREAM += ["CORRUPTION.JUNK", 0.0, "CORRUPTION.REPEATS", 1]


@dataclass(frozen=True)
class Job:
    name: str
    model: nn.Module
    images: Tensor  # They are shuffled, and on the model's device. The model never saw them.
    labels: Tensor
    reference: Tensor

    def first(self, count: int) -> Self:
        return replace(self, images=self.images[:count], labels=self.labels[:count])

    def corrupted(self, name: str) -> Tensor:
        """Return the images at the suite's severity: 5 if they are small, and 3 otherwise."""
        pixels = (self.images * 255).round().byte().movedim(1, 3).cpu().numpy()
        severity, constants = (5, "cifar") if pixels.shape[1] < 96 else (3, "imagenet")
        corrupted = torch.tensor(corrupt(pixels, name, severity, 0, constants))
        return corrupted.movedim(3, 1).contiguous().to(self.images) / 255


def job_from_arguments(description: str | None, count: int) -> Job:
    """Load up to `count` clean images of the job that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("job", help="one of the suite's, whose model and data must be there")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    arguments = parser.parse_args()
    config = CONFIG.format(job=arguments.job)
    overrides = ["CORRUPTION.NUM_EX", str(count), *arguments.overrides]
    data = inputs.data_set(load_config(config, overrides))
    clean = ["CORRUPTION.TYPE", "clean"] if data.graded else ["TEST.SPLIT", "validation"]
    cfg = load_config(config, [*clean, *overrides])
    model, stream = model_and_stream(cfg)
    images, labels = map(torch.cat, zip(*stream, strict=True))
    samples = inputs.method_reference(cfg, data, REFERENCE_SIZE)
    batches = every_batch(samples, len(samples))
    ((reference, _),) = load(samples, batches, lambda x: data.frame_source(x, images.shape[-1]), 0)
    return Job(arguments.job, model, images, labels, reference)


def held_out_images(cfg: CfgNode) -> tuple[Tensor, Tensor]:
    """Return SOURCE.REFERENCE labelled clean images that the config's model was not trained on."""
    data, count = inputs.data_set(cfg), cfg.SOURCE.REFERENCE
    if cfg.SOURCE.DIR:
        samples = inputs.method_reference(cfg, data, count)
        frame = partial(data.frame_source, side=data.side)
        ((images, labels),) = load(samples, every_batch(samples, count), frame, 0)
        return images, labels
    clean = cfg.clone()
    clean.defrost()
    clean.merge_from_list(
        ["CORRUPTION.TYPE", ["clean"]] if data.graded else ["TEST.SPLIT", "validation"]
    )
    clean.merge_from_list(["CORRUPTION.NUM_EX", count, "RNG_SEED", _HELD_OUT_SEED, *_PLAIN_STREAM])
    images, labels = map(torch.cat, zip(*model_and_stream(clean)[1], strict=True))
    return images, labels


def error(logits: Tensor, labels: Tensor) -> float:
    return 100 * float((logits.argmax(1).cpu() != labels).float().mean())
