"""Finding the user's own modules that a file imports, without running any of them."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_NOT_THE_USERS = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]


def package_of(path: Path) -> tuple[Path, str]:
    """Return the folder that holds the file's outermost package, and its own package's name."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root, ".".join(path.parent.relative_to(root).parts)


def local_imports(path: Path) -> dict[str, Path]:
    """Map direct and indirect imports to files. No installed package counts but the file's own."""
    root, own_package = package_of(path)
    folders = [str(path.parent), str(root), *sys.path]
    found: dict[str, Path] = {}
    pending = [(path, own_package)]
    while pending:
        for name in _names_imported(*pending.pop()):
            is_own = name.partition(".")[0] == own_package.partition(".")[0]
            for module, file in _files_of(name, folders, is_own):
                if module not in found and file.suffix == ".py":
                    found[module] = file
                    package = module if file.stem == "__init__" else module.rpartition(".")[0]
                    pending.append((file, package))
    return found


def is_installed(path: Path) -> bool:
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or any(map(path.is_relative_to, _NOT_THE_USERS))


def _names_imported(path: Path, package: str) -> Iterator[str]:
    """Yield every import, even in functions. `from a import b` gives `a.b`, module or not."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # Importing the file will report this.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    parent = resolve_name("." * level + (module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in names)
            case ast.Call(args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(node.func).endswith(("import_module", "__import__")):
                    yield name


def _files_of(name: str, folders: Sequence[str], is_own: bool) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each of the module's packages, and then its own."""
    parts = name.split(".")
    for depth, part in enumerate(parts, start=1):
        spec: ModuleSpec | None = PathFinder.find_spec(part, folders)
        if spec is None and depth == 1:  # An editable installation may have a finder of its own.
            with suppress(ImportError, ValueError):
                spec = find_spec(part)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            if is_installed(file := Path(spec.origin).resolve()) and not is_own:
                return
            yield ".".join(parts[:depth]), file
        folders = list(spec.submodule_search_locations or ())
