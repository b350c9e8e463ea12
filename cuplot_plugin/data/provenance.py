"""The note in a data folder that says where its arrays came from."""

import json
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import write_json

NOTE = "provenance.json"
_FORMAT_VERSION = 1


def write_note(folder: Path, note: dict[str, Any]) -> None:
    """`note` has `origin` ("official" or "regenerated") and `files`, a SHA-256 by file name."""
    write_json(folder / NOTE, {"format_version": _FORMAT_VERSION, **note})


def read_note(folder: Path) -> dict[str, Any]:
    """The folder's note; without one, a note that vouches for nothing."""
    path = folder / NOTE
    if not path.exists():
        return {"origin": "unverified", "files": {}}
    try:
        note = json.loads(path.read_bytes())
        version = note["format_version"]
        note.update(origin=str(note["origin"]), files=dict(note["files"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Delete it to use the folder's arrays as "
            "unverified data, or delete the folder to make or download it again."
        ) from error
    if version != _FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade cuplot_plugin to read it.")
    return dict(note)
