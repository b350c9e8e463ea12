"""Reading the trace.npz beside a record."""

from pathlib import Path
from typing import Any

import numpy as np

from cuplot_plugin.report.rows import Run
from cuplot_plugin.storage.results import TRACE
from cuplot_plugin.storage.versions import read_versioned


def read_trace(run: Run) -> dict[str, Any]:
    """Return the arrays of a run's trace, or none if its record came without one."""
    path = run.path.with_name(TRACE)
    if not path.exists():
        return {}
    remedy = "Remove it to go without its plots, or repeat its run with --rerun."
    return read_versioned(path, remedy, load=_load_arrays)


def _load_arrays(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return dict(arrays)
