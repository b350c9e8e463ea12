"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str | Path) -> Path:
    """With `~` expanded. Unlike Path's own method, this leaves an unknown user's name as text."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
