"""The user's code in a bundle: the copies that each run kept, and the keys that name them there."""

import hashlib
from pathlib import PurePosixPath

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.report.rows import Run
from cuplot_plugin.storage.results import CODE

_KEYS = {"method": "MODEL.ADAPTATION", "data": "CORRUPTION.DATASET", "model": "MODEL.ARCH"}


def bundled_code(run: Run, folder: str) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files by their paths in the bundle, where the record is in `folder`; and those keys."""
    files, references = {}, {}
    for role, key in _KEYS.items():
        if not (code := run.record.get("code", {}).get(role)):
            continue
        for name, digest in code["sha256"].items():
            copy = run.path.parent / CODE / role / name
            is_inside = (
                not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
            )
            content = copy.read_bytes() if is_inside and copy.is_file() else None
            if content is None or hashlib.sha256(content).hexdigest() != digest:
                raise InputError(
                    f"{copy} is missing, or is not the code that ran. Copy the run's whole folder, "
                    "or repeat the run with --rerun."
                )
            files[f"{folder}/{CODE}/{role}/{name}"] = content
        name, reference = run.record["settings"][key], f"{folder}/{CODE}/{role}/{code['reference']}"
        references[key] = reference if role == "model" else f"{reference} as {name}"
    return files, references
