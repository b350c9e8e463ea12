"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
