"""Copies of a run's files that can be shared: with no image, and no path of the user's machine."""

import io
import json
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np

from cuplot_plugin.report.rows import Run

# A folder or a file may stand in each of these, or a reference such as `path/file.py:Class`.
_PATH_KEYS = (
    *("DATA_DIR", "CKPT_DIR", "SAVE_DIR", "SOURCE.DIR", "MODEL.CKPT_PATH"),
    *("MODEL.ARCH", "MODEL.ADAPTATION", "CORRUPTION.DATASET"),
    *("CLIP.CLASS_FILE", "CLIP.PROMPT_PATH"),
)
_IMAGES = ("images_first", "images_last")


def hide_paths(runs: Sequence[Run]) -> None:
    """Cut the paths that a row's label may show to their last parts, and keep those distinct."""
    configs = [run.record["config"] for run in runs]
    for key, nodes in {"DATA_DIR": configs, "CKPT_PATH": [c["MODEL"] for c in configs]}.items():
        names = {node[key]: PureWindowsPath(node[key]).name for node in nodes}
        for node in nodes:
            name = names[node[key]]
            alike = [path for path in names if names[path] == name]
            node[key] = f"{name} ({alike.index(node[key]) + 1})" if len(alike) > 1 else name


def shareable_record(run: Run) -> bytes:
    """Return the run's results.json, with each path in its config cut to its last part."""
    record = json.loads(run.path.read_bytes())
    for key in _PATH_KEYS:
        node, _, leaf = key.rpartition(".")
        values = record["config"].get(node, {}) if node else record["config"]
        # A setting has no path, so one that equals the config's value is a name, as in timm/NAME.
        if values.get(leaf) and values[leaf] != record["settings"].get(key):
            values[leaf] = PureWindowsPath(values[leaf]).name  # This splits at either slash.
    return (json.dumps(record, indent=2) + "\n").encode()


def shareable_trace(run: Run) -> bytes:
    """Return the run's trace.npz, without the images that TEST.KEEP_SAMPLES put there."""
    arrays = {name: array for name, array in run.read_trace().items() if name not in _IMAGES}
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()
