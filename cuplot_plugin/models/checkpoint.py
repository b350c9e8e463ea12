"""Reading weights without running code, and loading them strictly."""

import hashlib
import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cuplot_plugin.base.compat import namespaces_allowed
from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.models.published import in_torchvision_names

_CONTAINERS = ("state_dict", "model_state_dict", "model", "model_dict", "net", "last")
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a name
_OBJECT = re.compile("GLOBAL|Unsupported class")  # as torch and torch 2.2 say it
_WEIGHTS_ONLY = "Save the weights alone, with torch.save(model.state_dict(), path)."


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint file at {path}. Correct MODEL.CKPT_PATH, or make the file "
            "with `cuplot train` and the same config."
        )
    content = _deserialise(path)
    while isinstance(content, Mapping):
        inner = [content[key] for key in _CONTAINERS if isinstance(content.get(key), Mapping)]
        if inner:
            content = inner[0]
        elif weights := {str(k): v for k, v in content.items() if isinstance(v, Tensor)}:
            return weights
        else:
            break
    raise InputError(
        f"{path} holds no weights, at its top or under any of {', '.join(_CONTAINERS)}. "
        + _WEIGHTS_ONLY
    )


def load_weights(
    model: nn.Module, weights: Mapping[str, Tensor], origin: Path, optional: Collection[str] = ()
) -> None:
    """Every tensor must be there and fit, but for the `optional` ones and BatchNorm's counters."""
    state = model.state_dict()
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    own_names = {_unwrapped(name): name for name in tensors}
    given = _renamed(weights, own_names)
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
            f"The tensors in {origin} do not fit the model: {listed}. Check that MODEL.ARCH and "
            "MODEL.NUM_CLASSES are those that the checkpoint was trained with."
        )
    model.load_state_dict(state | shared)


def classes_in(weights: Mapping[str, Tensor], model: nn.Module, built_with: int) -> int:
    """How many classes the weights have, by the tensors whose length is the model's own number."""
    own = {_unwrapped(name): tensor for name, tensor in model.state_dict().items()}
    given = _renamed(weights, own)
    heads = [name for name in own if name in given and own[name].shape[:1] == (built_with,)]
    return len(torch.atleast_1d(given[heads[-1]])) if heads else built_with


def weights_sha256(model: nn.Module) -> str:
    """Of the tensors as loaded, so the same weights in another file format hash the same."""
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        if isinstance(tensor, Tensor) and not name.endswith("num_batches_tracked"):
            digest.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _renamed(weights: Mapping[str, Tensor], own_names: Collection[str]) -> dict[str, Tensor]:
    given = {_unwrapped(name): tensor for name, tensor in weights.items()}
    if given.keys().isdisjoint(own_names):  # saved from a trainer that holds it as `self.model`
        given = {name.removeprefix("model."): tensor for name, tensor in given.items()}
    return in_torchvision_names(given) if "conv1.weight" in own_names else given


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _deserialise(path: Path) -> object:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with namespaces_allowed():
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes can raise anything in an unpickler
        with path.open("rb") as file:
            start = file.read(64).lstrip().lower()
        if start.startswith((b"<!doctype", b"<html")):
            cause = "is a web page, such as Google Drive's quota notice. Download it again."
        elif isinstance(error, pickle.UnpicklingError) and _OBJECT.search(str(error)):
            cause = f"holds Python objects, and loading those could run code. {_WEIGHTS_ONLY}"
        else:
            cause = f"is cut short, or is no checkpoint ({first_line(error)}). Copy it again."
        raise InputError(f"{path} {cause}") from error
