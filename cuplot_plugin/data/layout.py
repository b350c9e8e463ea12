"""Decide whether the folders in a user's folder are classes, or domains that hold classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.data.image_files import images_in, subfolders
from cuplot_plugin.data.locate import canonical_name

# A folder of class folders is one domain. Its name is fixed, so that the folder can be renamed.
ONLY_DOMAIN = "images"


def find_domain_folders(
    children: Sequence[Path], requested: Sequence[str], classes: int
) -> list[Path]:
    """Return the children that are domains, or an empty list if the children are classes.

    `requested` holds the domains that the user named, and `classes` is the number of classes that
    the user gave, or 0.
    """
    nested = [child for child in children if subfolders(child)]
    inner_names = _subfolder_names(nested)
    some_hold_only_images = any(images_in(child) for child in children if child not in nested)

    # The user's names decide first.
    requested_names = set(map(canonical_name, requested))
    nested_names = {canonical_name(child.name) for child in nested}
    has_domain_of_that_name = ONLY_DOMAIN in nested_names and not some_hold_only_images
    if requested_names == {ONLY_DOMAIN} and not has_domain_of_that_name:
        return []
    if requested_names & nested_names:
        return nested

    if some_hold_only_images:
        # Such a folder is a class, unless only the inner folders match the number of classes.
        return nested if classes == len(inner_names) != len(children) else []
    if all(re.fullmatch(r"n?\d+", name) for name in inner_names):
        return nested  # The inner folders are class indices or WordNet ids, perhaps only a few.
    if len(inner_names) == 1 or classes == len(children) != len(inner_names):
        return []
    return nested


def find_likely_domains(children: Sequence[Path]) -> list[Path]:
    """Return the children that look like domains, for a message that suggests them.

    A domain has several subfolders, and two domains have some subfolder names in common.
    """
    candidates = [child for child in children if len(subfolders(child)) > 1]
    subfolder_count = sum(len(subfolders(child)) for child in candidates)
    if len(candidates) == 1 or len(_subfolder_names(candidates)) < subfolder_count:
        return candidates
    return []


def _subfolder_names(folders: Sequence[Path]) -> set[str]:
    return {inner.name for folder in folders for inner in subfolders(folder)}
