"""RobustBench's corruption models: its classes, with our own download and strict loading."""

import logging
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cuplot_plugin._errors import InputError, first_line
from cuplot_plugin._files import download, replacing
from cuplot_plugin.models._checkpoint import load_weights, read_weights

INSTALL = "RobustBench models need the extra: run `pip install '.[benchmark]'` in the checkout."
_DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
_CONSTANTS = ("mu", "sigma")  # input normalisation, which the released checkpoints lack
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
    return dict(by_name[dataset][ThreatModel.corruptions]) if dataset in by_name else {}


def build(entry: dict[str, Any], cached: Path | None) -> nn.Module:
    """With the released weights, which are kept at `cached`; or without a path, untrained."""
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
    # The Diffenderfer models' checkpoints still have their pruning scores.
    kept = {name: tensor for name, tensor in weights.items() if not name.endswith(".scores")}
    load_weights(model, kept, origin, optional=_CONSTANTS)


def _released(drive_id: str, path: Path) -> dict[str, Tensor]:
    """No checksum is published, so a download is trusted only once it has been read."""
    if path.exists():
        try:
            return read_weights(path)
        except InputError as error:
            aside = path.replace(path.with_name(f"{path.name}.damaged"))
            _logger.warning("%s It was moved to %s.", error, aside)
    url = _DRIVE.format(drive_id)
    with replacing(path) as scratch:
        download(url, scratch, shown_as=path)
        try:
            return read_weights(scratch)
        except InputError as error:
            cause = str(error).replace(str(scratch), f"What came from {url}")
            raise InputError(f"{cause} Or fetch it in a browser, and put it at {path}.") from error
