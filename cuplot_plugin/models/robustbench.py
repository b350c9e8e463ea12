"""RobustBench's corruption models: its classes, with our own download and strict loading."""

import logging
import re
import sys
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.models.checkpoint import load_weights, read_weights

INSTALL = "RobustBench models need the extra: run `pip install '.[benchmark]'` in the checkout."
_DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
# Input normalisation, which released checkpoints may lack.
_CONSTANTS = ("mu", "sigma", "mean", "std", "normalize.mean", "normalize.std")
# What RobustBench lets pass: the scores of pruning, and a second name of the first layer.
_LEFT_OVER = re.compile(r"\.scores$|model_preact_hl1\.")
_INNER = re.compile(r"^(?:module\.|_orig_mod\.|model\.)*+(?!normalize\.)")
_logger = logging.getLogger(__name__)


def zoo(dataset: str) -> dict[str, Any] | None:
    """The entries for a clean data set by name, or None without the package."""
    if find_spec("robustbench") is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # of deprecations inside robustbench
            if find_spec("autoattack") is None:
                # robustbench 1.1.1 imports this name, but installs the package under another.
                sys.modules["autoattack"] = import_module("pyautoattack")
                sys.modules["autoattack.state"] = import_module("pyautoattack.state")
            from robustbench.model_zoo import model_dicts
            from robustbench.model_zoo.enums import BenchmarkDataset, ThreatModel
    except ImportError as error:
        raise InputError(f"robustbench does not import ({first_line(error)}). {INSTALL}") from error
    by_name = {member.value: model_dicts[member] for member in BenchmarkDataset}
    entries = by_name[dataset][ThreatModel.corruptions] if dataset in by_name else {}
    return {name: entry | _self_loading(name, entry) for name, entry in entries.items()}


def build(entry: dict[str, Any], cached: Path | None) -> nn.Module:
    """With the released weights, which are kept at `cached`; or without a path, untrained."""
    if not entry["gdrive_id"]:
        try:
            return entry["model"](pretrained=cached is not None)
        except OSError as error:
            raise InputError(
                f"Could not get the model's weights ({first_line(error)}). Run the command again, "
                "or fetch them on another machine and name the file in MODEL.CKPT_PATH."
            ) from error
    model: Any = entry["model"]()
    if cached is None:
        return model
    if isinstance(entry["gdrive_id"], str):
        load(model, _released(entry["gdrive_id"], cached), cached)
    else:  # an ensemble, with a file for each member
        for number, drive_id in enumerate(entry["gdrive_id"]):
            path = cached.with_name(f"{cached.name}_m{number}.pt")
            load(model.models[number], _released(drive_id, path), path)
    return model


def load(model: nn.Module, weights: dict[str, Tensor], origin: Path) -> None:
    kept = {name: tensor for name, tensor in weights.items() if not _LEFT_OVER.search(name)}
    if [name for name, _ in model.named_children()] == ["normalize", "model"]:
        # The ImageNet checkpoints are of the inner network.
        kept = {_INNER.sub("model.", name, count=1): tensor for name, tensor in kept.items()}
    load_weights(model, kept, origin, optional=_CONSTANTS)


def _self_loading(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Four ImageNet models have no file on Drive: timm or torchvision fetches their weights."""
    if entry["gdrive_id"]:
        return {}
    if name == "Standard_R50":
        return {"model": _standard_resnet50}
    from timm import create_model

    # Under the name that RobustBench's loader makes up. AlexNet's entry itself has a wrong one.
    return {
        "model": partial(create_model, f"{name.lower().replace('-', '_')}_imagenet_corruptions")
    }


def _standard_resnet50(pretrained: bool) -> nn.Module:
    from robustbench.model_zoo.imagenet import mu, normalize_model, sigma
    from torchvision.models import resnet50

    return normalize_model(resnet50(weights="IMAGENET1K_V1" if pretrained else None), mu, sigma)


def _released(drive_id: str, path: Path) -> dict[str, Tensor]:
    """No checksum is published, so a download is trusted only once it has been read."""
    from cuplot_plugin.storage.download import (
        download,  # only here: the benchmarks need no downloader
    )

    if path.exists():
        try:
            return read_weights(path)
        except InputError as error:
            aside = path.replace(path.with_name(f"{path.name}.damaged"))
            _logger.warning("%s It was moved to %s.", error, aside)
    download(_DRIVE.format(drive_id), path)
    return read_weights(path)
