"""Our own stored tensors: safetensors, with a versioned JSON note in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import replacing

_NOTE = "cuplot"
_FORMAT_VERSION = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    """The file that was there stays until this one is whole."""
    # Copies: safetensors refuses tensors that share memory, as tied weights do.
    plain = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    header = {_NOTE: json.dumps({"format_version": _FORMAT_VERSION, **note})}
    try:
        with replacing(path) as scratch:
            scratch.touch()
            by_umask = scratch.stat().st_mode
            save_file(plain, scratch, header)
            scratch.chmod(by_umask)  # safetensors makes it private
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Could not write {path} ({first_line(error)}). What it held before is intact. Free "
            "some space or mend its permissions, and run the same command again."
        ) from error


def read_note(path: Path) -> dict[str, Any]:
    """Empty for a file that is not ours."""
    try:
        with safe_open(path, "pt") as file:
            note = dict(json.loads((file.metadata() or {})[_NOTE]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return {}
    if note.get("format_version") != _FORMAT_VERSION:
        raise InputError(f"{path} has a later format. Upgrade cuplot_plugin to read it.")
    return note


def read_tensors(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not (note := read_note(path)):
        raise InputError(f"{path} is damaged, or was not written by cuplot. {remedy}")
    return {name: tensor.clone() for name, tensor in load_file(path).items()}, note
