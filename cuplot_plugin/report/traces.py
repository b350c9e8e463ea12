"""Reading the trace.npz beside a record."""

import zipfile
import zlib
from typing import Any

import numpy as np

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.report.rows import Run
from cuplot_plugin.storage.results import TRACE

_FORMAT_VERSION = 1


def read_trace(run: Run) -> dict[str, Any]:
    """Empty if the record has come without one."""
    path = run.path.with_name(TRACE)
    if not path.exists():
        return {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            trace = dict(arrays)
        version = trace["format_version"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Remove it to go without its plots, or "
            "repeat its run with --rerun."
        ) from error
    if version != _FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade cuplot_plugin to read it.")
    return trace
