"""Opening a state of cuplot_auto from before version 3, when it had one set of adapted weights.

The model gets its source weights back, and what it had learned becomes a correction. That is tried
on each new domain, until one proves it.
"""

from typing import Any

import torch
from torch import nn

from cuplot_plugin.base.modules import flattened, norm_parameters

_MIGRATED = "_migrated."
_NOT_AS_BUILT = ("model.", "_around_method.")  # The second stays as it is, if a state lacks it.
_USES_ALL_CORRECTIONS = 2  # This is the trial's verdict `Choice.ALIGNED`.
# Version 1 held the detector's fields by position, in the tensor `_vigil._extra_state`.
_POSITIONS = {"is_shifted": 0, "alpha": 10, "uses_adapted_model": 12}


def migrate_cuplot_auto(
    old: dict[str, Any], as_built: dict[str, Any], model: nn.Module
) -> dict[str, Any]:
    """Return the state in today's layout. Waiting images and Adam's moments are dropped.

    Args:
        old: The saved state.
        as_built: A copy of the state of a method that has seen no image.
        model: That method's model.
    """
    detector = {name: _field(old, name) for name in _POSITIONS}
    # With a filter, the network was one level further down.
    inner = "network." if "model.log_gains" in old else ""
    new = {key: value for key, value in as_built.items() if not key.startswith(_NOT_AS_BUILT)}
    for key in old.keys() - {"model.log_gains"}:
        if key in new or key == "adapted_from":
            new[key] = old[key]
        elif key.startswith(f"model.{inner}"):
            new[f"model.{key.removeprefix(f'model.{inner}')}"] = old[key]

    names = _names_of_norm_parameters(model, new)
    sources = [old[f"_source.{index}"] for index in range(len(names))]
    offsets = flattened([new[f"model.{name}"] for name in names]) - flattened(sources)
    new |= {f"model.{name}": source for name, source in zip(names, sources, strict=True)}
    if not detector["is_shifted"]:
        return new

    new[f"{_MIGRATED}offsets"] = offsets
    new[f"{_MIGRATED}trial.is_migrated"] = torch.tensor(True)
    new[f"{_MIGRATED}trial.may_restore"] = torch.tensor(False)
    if detector["uses_adapted_model"]:
        new[f"{_MIGRATED}trial.verdict"] = torch.tensor(_USES_ALL_CORRECTIONS)
    if detector["alpha"]:
        new[f"{_MIGRATED}statistics"] = old.get("_alpha_bn.latest", old.get("_statistics.latest"))
    if inner:
        new[f"{_MIGRATED}filter.log_gains"] = old["model.log_gains"]
    return new


def _field(old: dict[str, Any], name: str) -> float:
    if "_vigil._extra_state" in old:
        return float(old["_vigil._extra_state"][_POSITIONS[name]])
    return float(old[f"_detector.{name}"])


def _names_of_norm_parameters(model: nn.Module, state: dict[str, Any]) -> list[str]:
    """Return them as the state has them. A command's model has the network under `network.`."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    own = [names[parameter] for parameter in norm_parameters(model)]
    return [name if f"model.{name}" in state else name.removeprefix("network.") for name in own]
