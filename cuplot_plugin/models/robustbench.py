"""RobustBench's corruption models, with our own download and strict loading."""

import logging
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from torch import nn

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.models.checkpoint import load_weights
from cuplot_plugin.models.robustbench_nets import ResNeXt29, wide_resnet28
from cuplot_plugin.models.weight_files import StateDict, read_weights
from cuplot_plugin.storage.versions import DamagedFileError

INSTALL = (
    "For RobustBench's whole zoo, run `pip install '.[benchmark]'` in the checkout, and then "
    "`pip install --no-deps robustbench==1.1.1`, which keeps it from downgrading timm."
)
_DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
# These buffers normalise the input. Released checkpoints may lack them.
_NORMALISATION = ("mu", "sigma", "mean", "std", "normalize.mean", "normalize.std")
# RobustBench ignores these extra tensors: pruning scores, and an alias of the first layer.
_IGNORED = re.compile(r"\.scores$|model_preact_hl1\.")
_OUTER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.|model\.)*+(?!normalize\.)")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ZooEntry:
    """A model's factory and the Google Drive id of its weights, or one id for each member.

    Without an id, the factory takes `pretrained`, and timm or torchvision fetches the weights.
    """

    factory: Callable[..., nn.Module]
    drive_id: str | list[str] | None


# These are keyed by RobustBench's names for the clean data set and the model.
BUILT_IN = {
    ("cifar10", "Standard"): ZooEntry(
        partial(wide_resnet28, 10), "1t98aEuzeTL8P7Kpd5DIrCoCL21BNZUhC"
    ),
    ("cifar10", "Hendrycks2020AugMix_ResNeXt"): ZooEntry(
        partial(ResNeXt29, 10), "1uGP3nZbL3LC160kOsxwkkt6tDd4qbZT1"
    ),
    ("cifar100", "Hendrycks2020AugMix_ResNeXt"): ZooEntry(
        partial(ResNeXt29, 100), "1ocnHbvDdOBLvgNr6K7vEYL08hUdkD1Rv"
    ),
}


def zoo(dataset: str) -> dict[str, ZooEntry] | None:
    """Return robustbench's models for a clean data set by name, or None if it is not installed."""
    model_zoo = _import_model_zoo()
    if model_zoo is None:
        return None
    by_dataset = {member.value: models for member, models in model_zoo.model_dicts.items()}
    models = by_dataset.get(dataset, {}).get(model_zoo.enums.ThreatModel.corruptions, {})
    return {name: _entry(name, fields) for name, fields in models.items()}


def build(entry: ZooEntry, path: Path | None) -> nn.Module:
    """Build a model with its released weights, which are kept at `path`, or else untrained."""
    if not entry.drive_id:
        try:
            return entry.factory(pretrained=path is not None)
        except OSError as error:
            raise InputError(
                f"Could not get the model's weights ({first_line(error)}). Run the command again, "
                "or fetch them on another machine and name the file in MODEL.CKPT_PATH."
            ) from error
    model: Any = entry.factory()
    if path is None:
        return model
    if isinstance(entry.drive_id, str):
        load(model, _released_weights(entry.drive_id, path), path)
    else:
        for number, drive_id in enumerate(entry.drive_id):
            member_path = path.with_name(f"{path.name}_m{number}.pt")
            load(model.models[number], _released_weights(drive_id, member_path), member_path)
    return model


def load(model: nn.Module, weights: StateDict, origin: Path) -> None:
    """Load weights that have the form in which RobustBench releases them."""
    kept = {name: tensor for name, tensor in weights.items() if not _IGNORED.search(name)}
    if [name for name, _ in model.named_children()] == ["normalize", "model"]:
        # The ImageNet checkpoints are of the inner network.
        kept = {_OUTER_PREFIXES.sub("model.", name, count=1): value for name, value in kept.items()}
    load_weights(model, kept, origin, optional=_NORMALISATION)


def _import_model_zoo() -> Any:
    """Import `robustbench.model_zoo` without running `robustbench/__init__.py`.

    That file imports the attacks and the data loaders, which we do not use. They need
    `pkg_resources` and `autoattack`, and a current install has neither.
    """
    spec = find_spec("robustbench")
    if spec is None:
        return None
    bare_package = module_from_spec(spec)
    sys.modules.setdefault("robustbench", bare_package)
    try:
        with warnings.catch_warnings(action="ignore"):  # It uses deprecated parts of timm.
            return import_module("robustbench.model_zoo")
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"robustbench does not import ({first_line(error)}). Run `pip install --upgrade timm`. "
            + INSTALL
        ) from error
    finally:
        if sys.modules["robustbench"] is bare_package:  # A user's own import gets the whole one.
            del sys.modules["robustbench"]


def _entry(name: str, fields: dict[str, Any]) -> ZooEntry:
    if fields["gdrive_id"]:
        return ZooEntry(fields["model"], fields["gdrive_id"])
    if name == "Standard_R50":
        return ZooEntry(_standard_resnet50, None)
    from timm import create_model

    # RobustBench's loader derives the timm name like this. AlexNet's entry states a wrong one.
    timm_name = f"{name.lower().replace('-', '_')}_imagenet_corruptions"
    return ZooEntry(partial(create_model, timm_name), None)


def _standard_resnet50(pretrained: bool) -> nn.Module:
    from robustbench.model_zoo.imagenet import mu, normalize_model, sigma
    from torchvision.models import resnet50

    return normalize_model(resnet50(weights="IMAGENET1K_V1" if pretrained else None), mu, sigma)


def _released_weights(drive_id: str, path: Path) -> StateDict:
    """Read the file at `path`, downloading it first if it is absent or plainly damaged."""
    # The benchmarks import this module on machines that have no download libraries.
    from cuplot_plugin.storage.download import download

    if path.exists():
        try:
            return read_weights(path)
        except DamagedFileError as error:
            moved = path.replace(path.with_name(f"{path.name}.damaged"))
            _logger.warning("%s It was moved to %s.", error, moved)
    download(_DRIVE.format(drive_id), path)  # RobustBench publishes no checksums.
    return read_weights(path)
