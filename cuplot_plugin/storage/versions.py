"""Reading stored files that carry a `format_version`. docs/formats.md describes each of them."""

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, first_line

# These are what parsing JSON or NumPy archives raises, and looking up fields that are not there.
_SIGNS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedFileError(InputError):
    """A stored file is missing or unreadable. No release can use it, so it may be replaced."""


class NewerFormatError(InputError):
    """A stored file was written by a later release, so it must not be replaced."""


def _load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_versioned(
    path: Path,
    remedy: str,
    *,
    version: int = 1,
    load: Callable[[Path], Mapping[str, Any]] = _load_json,
    validate: Callable[[dict[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """Return the fields of a stored file, after checking its `format_version`.

    Args:
        path: The file to read.
        remedy: A sentence that tells the user what to do if the file is missing or damaged.
        version: The latest format that the caller can read. Earlier formats are accepted.
        load: A function that parses the file into a mapping. The default reads JSON.
        validate: A function that raises KeyError, TypeError or ValueError for wrong fields. It
            is not called for a later format, whose fields may differ.

    Raises:
        DamagedFileError: The file is missing, or it fails to parse or to validate.
        NewerFormatError: The file's format is later than `version`.
    """
    try:
        content = dict(load(path))
        stored_version = int(content["format_version"])
        if stored_version < 1:
            raise ValueError(f"there is no format version {stored_version}")
        if validate and stored_version <= version:
            validate(content)
    except FileNotFoundError as error:
        raise DamagedFileError(f"{path} is missing. {remedy}") from error
    except _SIGNS_OF_DAMAGE as error:
        raise DamagedFileError(
            f"{path} is damaged, or was not written by cuplot ({first_line(error)}). {remedy}"
        ) from error
    if stored_version > version:
        raise NewerFormatError(
            f"{path} has format version {stored_version}. Upgrade cuplot_plugin to read it."
        )
    return content
