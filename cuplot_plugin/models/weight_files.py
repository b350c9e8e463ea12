"""Finding the weights in a checkpoint file, without running any code that it holds."""

import logging
import pickle
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cuplot_plugin.base.compat import namespaces_allowed
from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.models.legacy_format import is_legacy_checkpoint, load_legacy_checkpoint
from cuplot_plugin.models.not_weights import (
    is_peft_adapter,
    peft_adapter_error,
    refuse_lfs_pointer,
    refuse_program,
)
from cuplot_plugin.storage.files import is_web_page
from cuplot_plugin.storage.versions import DamagedFileError

StateDict = dict[str, Tensor]

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_dict", "net", "last")
_MAX_DEPTH = 4  # A pickled mapping may contain itself.
_SAVE_WEIGHTS_ONLY = "Save the weights alone, with torch.save(model.state_dict(), path)."
_logger = logging.getLogger(__name__)


def read_weights(path: Path, key: str = "") -> StateDict:
    """Return the state dict in a checkpoint file.

    Args:
        path: A safetensors or torch file.
        key: MODEL.CKPT_KEY, the dotted keys that lead to the state dict. Its last part may be a
            prefix of the tensors' names. By default, the keys that trainers use are tried.

    Raises:
        DamagedFileError: The file is truncated, or is a web page, so it may be replaced.
        InputError: The file cannot be used for another reason, and may be intact.
    """
    if is_peft_adapter(path):
        raise peft_adapter_error(path)
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint file at {path}. Correct MODEL.CKPT_PATH, or make the file "
            "with `cuplot train` and the same config."
        )
    content = _deserialise(path)
    state_dicts = dict(_state_dicts(content))
    location = key or _usual_location(content)
    weights = state_dicts.get(location) or _with_prefix(state_dicts, key)
    nested = [name for name in state_dicts if name]
    if not weights:
        if nested:
            remedy = f"Set MODEL.CKPT_KEY to one of: {', '.join(nested[:8])}."
        elif key and state_dicts:
            remedy = "Leave MODEL.CKPT_KEY unset."
        else:
            remedy = _SAVE_WEIGHTS_ONLY
        where = key or f"its top or any of {', '.join(_USUAL_KEYS)}"
        raise InputError(f"{path} holds no weights under {where}. {remedy}")

    others = [
        name for name in nested if name != location and _has_shapes_of(state_dicts[name], weights)
    ]
    if others and not key:
        choices = [location, *others] if location else others
        _logger.warning(
            f"{path} has several sets of weights, and those under {location or 'its top'} are "
            f"used. To choose, set MODEL.CKPT_KEY to {' or '.join(choices)}."
        )
    return weights


def _state_dicts(content: object, *keys: str) -> Iterator[tuple[str, StateDict]]:
    """Yield the dotted location and the tensors of each nested mapping that holds tensors."""
    if not isinstance(content, Mapping) or len(keys) > _MAX_DEPTH:
        return
    tensors = {str(name): value for name, value in content.items() if isinstance(value, Tensor)}
    if tensors:
        yield ".".join(keys), tensors
    for name, value in content.items():
        if isinstance(name, str):  # This skips an optimiser's state, whose keys are numbers.
            yield from _state_dicts(value, *keys, name)


def _usual_location(content: object) -> str:
    """Follow the keys that trainers store their weights under, and return them joined by dots."""
    keys: list[str] = []
    while isinstance(content, Mapping) and len(keys) < _MAX_DEPTH:
        present = [key for key in _USUAL_KEYS if isinstance(content.get(key), Mapping)]
        if not present:
            break
        content = content[present[0]]
        keys.append(present[0])
    return ".".join(keys)


def _with_prefix(state_dicts: Mapping[str, StateDict], key: str) -> StateDict:
    """Return the tensors whose names start with `key`, with or without their mapping's location."""
    prefix, selected = f"{key}.", {}
    for location, tensors in state_dicts.items():
        for name, tensor in tensors.items():
            for full_name in (f"{location}.{name}", name):
                if key and full_name.startswith(prefix):
                    selected[full_name.removeprefix(prefix)] = tensor
    return selected


def _has_shapes_of(other: StateDict, weights: StateDict) -> bool:
    """Return whether `other` could be of the same model. An EMA copy often has other names."""
    shapes = {tensor.shape for tensor in weights.values() if tensor.dim() > 1}
    return bool(shapes) and shapes <= {tensor.shape for tensor in other.values()}


def _deserialise(path: Path) -> object:
    """Return the content of a checkpoint, with the reader that its first bytes call for."""
    if is_web_page(path):
        raise DamagedFileError(
            f"{path} is a web page, such as Google Drive's quota notice. Download it again."
        )
    refuse_lfs_pointer(path)
    refuse_program(path)
    damaged = DamagedFileError(f"{path} is cut short, or is no checkpoint. Copy it again.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        if is_legacy_checkpoint(path):
            return load_legacy_checkpoint(path)
        if zipfile.is_zipfile(path):  # A truncated one is not, since its index is at its end.
            with namespaces_allowed():
                return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, EOFError) as error:
        raise damaged from error
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} holds Python objects, and loading those could run code. {_SAVE_WEIGHTS_ONLY}"
        ) from error
    except Exception as error:  # Unexpected bytes can make an unpickler raise anything.
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"torch {torch.__version__} cannot read {path} ({first_line(error)}). If it is a "
            f"copy, copy it again. {_SAVE_WEIGHTS_ONLY}"
        ) from error
    if tarfile.is_tarfile(path):
        raise InputError(
            f"{path} is a tar archive. Unpack it, unless it is a checkpoint of torch 0.1, which "
            "cannot be loaded without running its code. If you trust such a file, convert it "
            "with torch.save(torch.load(path, weights_only=False), new_path)."
        )
    raise damaged
