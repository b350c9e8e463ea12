"""The user's code in a bundle, taken from the copies that each run kept."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePosixPath

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.report.rows import Run
from cuplot_plugin.storage.results import CODE

_KEYS = {"method": "MODEL.ADAPTATION", "data": "CORRUPTION.DATASET", "model": "MODEL.ARCH"}


def collect_code(run: Run, folder: str) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return a run's code files by their paths in the bundle, and config values that name them.

    `folder` is the path of the run's record in the bundle.
    """
    files, references = {}, {}
    for role, key in _KEYS.items():
        if not (code := run.record.get("code", {}).get(role)):
            continue
        for name, digest in code["sha256"].items():
            files[f"{folder}/{CODE}/{role}/{name}"] = _read_copy(run, role, name, digest)
        references[key] = f"{folder}/{CODE}/{role}/{code['reference']}"
        if role != "model":
            references[key] += f" as {run.record['settings'][key]}"
    return files, references


def _read_copy(run: Run, role: str, name: str, digest: str) -> bytes:
    """Read a file that the run kept. It must be inside the run's folder, and match its hash."""
    path = run.path.parent / CODE / role / name
    is_inside = not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
    if is_inside and path.is_file():
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() == digest:
            return content
    raise InputError(
        f"{path} is missing, or is not the code that ran. Copy the run's whole folder, or repeat "
        "the run with --rerun."
    )


def describe_missing_code(runs: Iterable[Run]) -> list[str]:
    """Return a sentence for each model file of which a run kept no copy."""
    without = [run for run in runs if "model" not in run.record.get("code", {})]
    return [
        f"{arch} is not in the bundle, since a run kept no copy. Name it in MODEL.ARCH, or repeat "
        "that run with --rerun."
        for arch in sorted({run.settings["MODEL.ARCH"] for run in without})
        if ".py:" in arch
    ]
