"""Finding the weights in a checkpoint file, without running code."""

import logging
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from cuplot_plugin.base.compat import namespaces_allowed
from cuplot_plugin.base.errors import InputError, first_line

_CONTAINERS = ("state_dict", "model_state_dict", "model", "model_dict", "net", "last")
_MOST_DEPTH = 4  # a pickled mapping may hold itself
_OBJECT = re.compile("GLOBAL|Unsupported class")  # as torch and torch 2.2 say it
_WEIGHTS_ONLY = "Save the weights alone, with torch.save(model.state_dict(), path)."
_logger = logging.getLogger(__name__)


def read_weights(path: Path, key: str = "") -> dict[str, Tensor]:
    """`key` is MODEL.CKPT_KEY: the dotted way to them, which may end in their names' prefix."""
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint file at {path}. Correct MODEL.CKPT_PATH, or make the file "
            "with `cuplot train` and the same config."
        )
    content = _deserialise(path)
    groups = dict(_groups(content))
    place = key or _usual_place(content)
    weights = groups.get(place) or _with_prefix(groups, key)
    if not weights:
        where = key or f"its top or any of {', '.join(_CONTAINERS)}"
        held = ", ".join(list(filter(None, groups))[:8])
        remedy = f"Set MODEL.CKPT_KEY to one of: {held}." if held else _WEIGHTS_ONLY
        remedy = "Leave MODEL.CKPT_KEY unset." if key and list(groups) == [""] else remedy
        raise InputError(f"{path} holds no weights under {where}. {remedy}")
    others = [name for name in groups if name and name != place and _alike(groups[name], weights)]
    if others and not key:
        _logger.warning(
            f"{path} has several sets of weights, and those under {place or 'its top'} are used. "
            f"To choose, set MODEL.CKPT_KEY to {' or '.join(filter(None, [place, *others]))}."
        )
    return weights


def _groups(content: object, *place: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Each mapping's own tensors, by its dotted place."""
    if not isinstance(content, Mapping) or len(place) > _MOST_DEPTH:
        return
    if tensors := {str(k): v for k, v in content.items() if isinstance(v, Tensor)}:
        yield ".".join(place), tensors
    for name, inner in content.items():
        if isinstance(name, str):  # an optimiser numbers its tensors
            yield from _groups(inner, *place, name)


def _usual_place(content: object) -> str:
    place: list[str] = []
    while isinstance(content, Mapping) and len(place) < _MOST_DEPTH:
        inner = [key for key in _CONTAINERS if isinstance(content.get(key), Mapping)]
        if not inner:
            break
        content = content[inner[0]]
        place.append(inner[0])
    return ".".join(place)


def _with_prefix(groups: Mapping[str, Mapping[str, Tensor]], key: str) -> dict[str, Tensor]:
    """A trainer that holds two models has both in one mapping. Its own place may be left out."""
    named = [
        (whole, tensor)
        for place, tensors in groups.items()
        for name, tensor in tensors.items()
        for whole in (f"{place}.{name}", name)
    ]
    start = f"{key}."
    return {whole.removeprefix(start): t for whole, t in named if key and whole.startswith(start)}


def _alike(other: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> bool:
    """By shapes, since an average of the weights often has a prefix, and lacks the buffers."""
    shapes = {tensor.shape for tensor in weights.values() if tensor.dim() > 1}
    return bool(shapes) and shapes <= {tensor.shape for tensor in other.values()}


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
