"""Loading weights strictly."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import tensors_sha256
from cuplot_plugin.models.published import as_timm_converts, in_todays_name, in_torchvision_names
from cuplot_plugin.models.weight_files import read_weights as read_weights

_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a name
# Inception's and GoogLeNet's heads for training, and the counter of torch's AveragedModel.
_OF_TRAINING = re.compile(r"(aux1|aux2|AuxLogits)\.|n_averaged$")


def load_weights(
    model: nn.Module, weights: Mapping[str, Tensor], origin: Path, optional: Collection[str] = ()
) -> None:
    """Every tensor must be there and fit, but for the `optional` ones and BatchNorm's counters."""
    state = model.state_dict()
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    own_names = {_unwrapped(name): name for name in tensors}
    given = _renamed(weights, own_names, model)
    shared = {own_names[name]: tensor for name, tensor in given.items() if name in own_names}
    # A weight that two layers share may be stored under one of its names.
    stored = {state[name].data_ptr() for name in shared}
    faults = {
        "missing": [
            name
            for name, tensor in tensors.items()
            if tensor.data_ptr() not in stored
            and name not in optional
            and not name.endswith("num_batches_tracked")
        ],
        "not in the model": [name for name in given if name not in own_names],
        "of another shape": [
            f"{name} {tuple(tensor.shape)} for {tuple(state[name].shape)}"
            for name, tensor in shared.items()
            if tensor.shape != state[name].shape
        ],
        "not finite": [name for name, tensor in shared.items() if not tensor.isfinite().all()],
    }
    if any(faults.values()):
        listed = "; ".join(
            f"{len(names)} {fault} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})"
            for fault, names in faults.items()
            if names
        )
        raise InputError(
            f"The tensors in {origin} do not fit the model: {listed}. Check that MODEL.ARCH, "
            "MODEL.NUM_CLASSES and MODEL.INPUT_SIZE are those that the checkpoint was trained with."
            + _advice_on_prefixes(given, own_names)
        )
    state.update(shared)  # in place, which keeps the layers' versions: MNASNet demands its own
    model.load_state_dict(state)


def check_classes(arch: str, published: int, wanted: int) -> None:
    if wanted not in (0, published):
        raise InputError(
            f"The published weights of {arch} have {published} classes, not {wanted}. Give "
            "weights for this data set in MODEL.CKPT_PATH."
        )


def classes_in(weights: Mapping[str, Tensor], model: nn.Module, built_with: int) -> int:
    """How many classes the weights have, by the tensors whose length is the model's own number."""
    own = {_unwrapped(name): tensor for name, tensor in model.state_dict().items()}
    given = _renamed(weights, own, model)
    heads = [name for name in own if name in given and own[name].shape[:1] == (built_with,)]
    return len(torch.atleast_1d(given[heads[-1]])) if heads else built_with


def weights_sha256(model: nn.Module) -> str:
    return tensors_sha256(model.state_dict())


def _renamed(
    weights: Mapping[str, Tensor], own_names: Collection[str], model: nn.Module
) -> dict[str, Tensor]:
    """As the model has them, and without those that it can do without."""
    given = {_unwrapped(name): tensor for name, tensor in weights.items()}
    if given.keys().isdisjoint(own_names):  # saved from a trainer that holds it as `self.model`
        given = {name.removeprefix("model."): tensor for name, tensor in given.items()}
    given = in_torchvision_names(given) if "conv1.weight" in own_names else given
    computed = {name for name, _ in model.named_buffers()}  # which earlier releases stored
    given = {
        name if name in own_names else in_todays_name(name): tensor
        for name, tensor in given.items()
        if name in own_names or not (name in computed or _OF_TRAINING.match(name))
    }
    if given.keys() <= set(own_names):
        return given
    converted = as_timm_converts(given, model)
    return converted if converted and converted.keys() <= set(own_names) else given


def _advice_on_prefixes(given: Collection[str], own_names: Collection[str]) -> str:
    """For a file that has the model inside a larger one, or twice."""
    first = f".{next(iter(own_names), '')}"
    prefixes = [name.removesuffix(first) for name in given if name.endswith(first)]
    keys = [one for one in prefixes if sum(n.startswith(one) for n in given) > len(own_names) / 2]
    return f" Or choose a part of the file: MODEL.CKPT_KEY {' or '.join(keys)}." * bool(keys)


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
