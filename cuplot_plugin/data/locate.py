"""Finding a data set's folder where people put it."""

from collections.abc import Callable, Collection
from pathlib import Path

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import subfolders


def canonical_name(name: str) -> str:
    """Return a form that is the same for `Real World`, `RealWorld` and `real_world`."""
    return "".join(filter(str.isalnum, name.lower()))


def folders_named(parent: Path, names: Collection[str]) -> list[Path]:
    """Return the subfolders that have one of the names, in any spelling."""
    wanted = set(map(canonical_name, names))
    children = subfolders(parent) if parent.is_dir() else []
    return [child for child in children if canonical_name(child.name) in wanted]


def locate(root: Path, names: Collection[str], has_data: Callable[[Path], object]) -> Path | None:
    """Return the first of root/NAME, root/NAME/NAME and root that `has_data`, or None."""
    if not root.is_dir():
        if root.exists() or not root.absolute().parent.is_dir():
            raise InputError(f"DATA_DIR {root} is not a folder. Correct it, or create that folder.")
        return None
    outer = folders_named(root, names)
    inner = [path for folder in outer for path in folders_named(folder, names)]
    return next(filter(has_data, [*outer, *inner, root]), None)
