"""Our own tensor files, which are safetensors with a versioned JSON note in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import replacing
from cuplot_plugin.storage.versions import DamagedFileError, read_versioned

_NOTE_KEY = "cuplot"
_FORMAT_VERSION = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    """Write tensors and a note atomically, so that a failure leaves the old file intact."""
    # safetensors refuses tensors that share memory, as tied weights do, so each is copied.
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    header = {_NOTE_KEY: json.dumps({"format_version": _FORMAT_VERSION, **note})}
    try:
        with replacing(path) as scratch:
            scratch.touch()
            default_mode = scratch.stat().st_mode
            save_file(copies, scratch, header)
            scratch.chmod(default_mode)  # safetensors ignores the umask, and makes it private.
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Could not write {path} ({first_line(error)}). What it held before is intact. Free "
            "some space or fix its permissions, and run the same command again."
        ) from error


def read_note(path: Path) -> dict[str, Any]:
    """Return a file's note, or an empty one if the file is missing, damaged or not ours."""
    try:
        return read_versioned(path, "", version=_FORMAT_VERSION, load=_load_note)
    except (DamagedFileError, SafetensorError, OSError):
        return {}


def read_tensors(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the note. `remedy` tells the user what to do about a bad file."""
    note = read_note(path)
    if not note:
        raise DamagedFileError(f"{path} is damaged, or was not written by cuplot. {remedy}")
    # The loaded tensors map the file, which the next save replaces.
    return {name: tensor.clone() for name, tensor in load_file(path).items()}, note


def _load_note(path: Path) -> Any:
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()[_NOTE_KEY])
