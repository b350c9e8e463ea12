"""The note in a data folder that says where its images came from."""

from pathlib import Path
from typing import Any

from cuplot_plugin.storage.files import write_json
from cuplot_plugin.storage.versions import read_versioned

NOTE = "provenance.json"


def write_note(folder: Path, note: dict[str, Any]) -> None:
    """Write a note, which has `origin` ("official" or "regenerated") and `files` (SHA-256s)."""
    write_json(folder / NOTE, {"format_version": 1, **note})


def read_note(folder: Path) -> dict[str, Any]:
    """Return the folder's note. A folder that has none is "unverified"."""
    if not (folder / NOTE).exists():
        return {"origin": "unverified", "files": {}}
    return read_versioned(
        folder / NOTE,
        "Delete it to use the folder's arrays as unverified data, or delete the folder to make or "
        "download it again.",
        validate=lambda note: note.update(origin=str(note["origin"]), files=dict(note["files"])),
    )
