"""Whether the folders in a user's folder are classes, or domains that hold classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.data.image_files import images_in, subfolders
from cuplot_plugin.data.locate import spelling

ONLY_DOMAIN = "images"  # of class folders; not the folder's name, so that the folder can move


def domains_among(children: Sequence[Path], named: Sequence[str], classes: int) -> list[Path]:
    """Empty if they are classes. The user may have `named` domains, or given the `classes`."""
    nested = [child for child in children if subfolders(child)]
    inner = _inner_names(nested)
    has_flat = any(images_in(child) for child in children if child not in nested)
    wanted, present = set(map(spelling, named)), {spelling(child.name) for child in nested}
    if wanted == {ONLY_DOMAIN} and (has_flat or ONLY_DOMAIN not in present):
        return []
    if wanted & present:
        return nested
    if has_flat:
        return nested if classes == len(inner) != len(children) else []
    if all(re.fullmatch(r"n?\d+", name) for name in inner):  # which need not be all the classes
        return nested
    return [] if len(inner) == 1 or classes == len(children) != len(inner) else nested


def like_domains(children: Sequence[Path]) -> list[Path]:
    """Those that have several folders, as a domain has. If there are more, with names in common."""
    several = [child for child in children if len(subfolders(child)) > 1]
    shares = len(_inner_names(several)) < sum(len(subfolders(child)) for child in several)
    return several if shares or len(several) == 1 else []


def _inner_names(folders: Sequence[Path]) -> set[str]:
    return {inner.name for folder in folders for inner in subfolders(folder)}
