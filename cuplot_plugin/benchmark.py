"""The benchmark from Python: a config, its model and its stream, and a run of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import domain_name, format_value
from cuplot_plugin.base.user_code import forget_edited_files
from cuplot_plugin.config import load as configs
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.experiment.run import run_experiment
from cuplot_plugin.storage.results import PREDICTIONS, read_results

__all__ = ["Batch", "Results", "build_model", "build_stream", "load_config", "run"]


class Batch(NamedTuple):
    images: Tensor  # (n, 3, H, W): RGB in [0, 1], on the CPU.
    labels: Tensor  # (n,): an image that is not scored has −1.
    domain: str  # Its name and severity, such as "fog5".
    reset: bool  # Whether a run resets its method before this batch.


@dataclass(frozen=True)
class Results:
    folder: Path
    record: dict[str, Any]  # This is results.json.

    def predictions(self) -> dict[str, Any]:
        """Return the arrays of predictions.npz."""
        if not (path := self.folder / PREDICTIONS).exists():
            raise InputError(f"An earlier release made {self.folder}. Run it with rerun=True.")
        with np.load(path) as arrays:
            return {name: arrays[name] for name in arrays if name != "format_version"}


def load_config(name: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> CfgNode:
    """Read a config file of yours, or a shipped one.

    Args:
        name: Its path, or a name such as "cifar100_c/tent.yaml".
        overrides: Values by config key, such as `{"OPTIM.LR": 1e-4}`.
    """
    forget_edited_files()
    words = []
    for key, value in (overrides or {}).items():
        words += [key, format_value(list(value) if isinstance(value, tuple) else value)]
    return configs.load_config(fspath(name), words)


def build_model(cfg: CfgNode) -> nn.Module:
    """Return the config's source model, on its device. It takes RGB images in [0, 1]."""
    return prepare(cfg, to_run=False).method.model.to(set_up_device(cfg))


def build_stream(cfg: CfgNode) -> Iterator[Batch]:
    """Return the batches that a run of the config gets, in the same order."""
    experiment = prepare(cfg, to_run=False)

    def batches() -> Iterator[Batch]:
        for segment in experiment.segments:
            name, rows = (
                domain_name(segment.name, segment.severity),
                segment.batches(cfg.TEST.BATCH_SIZE),
            )
            loaded = load(segment.samples, in_order(rows), experiment.frame, cfg.TEST.NUM_WORKERS)
            for number, (images, labels) in enumerate(loaded):
                yield Batch(images, labels, name, segment.reset and not number)

    return batches()


def run(cfg: CfgNode, rerun: bool = False) -> Results:
    """Do what `cuplot run` does. A run that has finished is read, unless `rerun` is true."""
    forget_edited_files()
    path = run_experiment(cfg, rerun)
    return Results(path.parent, read_results(path))
