"""Finding a data set's folder where people put it."""

from collections.abc import Callable, Collection
from pathlib import Path

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import subfolders


def spelling(name: str) -> str:
    """The same for `Real World`, `RealWorld` and `real_world`."""
    return "".join(filter(str.isalnum, name.lower()))


def named(parent: Path, names: Collection[str]) -> list[Path]:
    """Its folders that have one of the names, in any spelling."""
    wanted = set(map(spelling, names))
    children = subfolders(parent) if parent.is_dir() else []
    return [child for child in children if spelling(child.name) in wanted]


def locate(root: Path, names: Collection[str], holds_it: Callable[[Path], object]) -> Path | None:
    """A folder of one of the names in `root`, that nested one deeper, or `root` itself."""
    if not root.is_dir():
        if root.exists() or not root.absolute().parent.is_dir():
            raise InputError(f"DATA_DIR {root} is not a folder. Correct it, or create that folder.")
        return None
    outer = named(root, names)
    candidates = [*outer, *(inner for folder in outer for inner in named(folder, names)), root]
    return next(filter(holds_it, candidates), None)
