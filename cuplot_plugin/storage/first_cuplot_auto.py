"""Opening a state of cuplot_auto from before version 3, when it had one set of adapted weights.

What it had learned becomes the correction of domain 0, and the model gets its source weights back.
That domain takes the next images that come, and its correction is then tried like any other.
"""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import flattened, norm_parameters

_FIRST = "_corrections.0."
_NOT_AS_BUILT = ("model.", "_around_method.")  # The second stays as it is, if a state lacks it.
_USES_ALL_CORRECTIONS = 2  # This is the trial's verdict `Choice.ALIGNED`.
# Version 1 held the detector's fields by position, in the tensor `_vigil._extra_state`.
_POSITIONS = {"is_shifted": 0, "alpha": 10, "uses_adapted_model": 12}


def migrate_cuplot_auto(
    old: dict[str, Any], as_built: dict[str, Any], model: nn.Module
) -> dict[str, Any]:
    """Return the state in today's layout. The images that waited to be learned are dropped.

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

    new["_router.idle"][0] = 0
    new[f"{_FIRST}offsets"] = offsets
    new[f"{_FIRST}trial.is_migrated"] = torch.tensor(True)
    new[f"{_FIRST}trial.may_restore"] = torch.tensor(False)
    if detector["uses_adapted_model"]:
        new[f"{_FIRST}trial.verdict"] = torch.tensor(_USES_ALL_CORRECTIONS)
    if detector["alpha"]:
        new[f"{_FIRST}statistics"] = old.get("_alpha_bn.latest", old.get("_statistics.latest"))
    new |= _adam_slots(old, [inner + name for name in names], sources, "extra_0")
    if inner:
        new[f"{_FIRST}filter.log_gains"] = gains = old["model.log_gains"]
        new |= _adam_slots(old, ["log_gains"], [gains], f"extra_{len(new['_router.idle'])}")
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


def _adam_slots(
    old: dict[str, Any], names: list[str], parameters: list[Tensor], new_name: str
) -> dict[str, Tensor]:
    """Join the parameters' slots into those of one flat parameter."""
    steps = [old[key] for name in names if (key := f"_updater.{name}.step") in old]
    if not steps:
        return {}
    slots = {f"_updater.{new_name}.step": steps[0]}
    for slot in ("exp_avg", "exp_avg_sq"):
        pairs = zip(names, parameters, strict=True)
        parts = [old.get(f"_updater.{name}.{slot}", torch.zeros_like(p)) for name, p in pairs]
        slots[f"_updater.{new_name}.{slot}"] = flattened(parts)
    return slots
