"""`path/file.py:name`: a model, a method or a data set from a file. Users' code is loaded here."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory, unknown
from cuplot_plugin.base.local_imports import is_installed, local_imports, package_of
from cuplot_plugin.base.paths import user_path

LOADED: dict[Path, ModuleType] = {}
_added_to_path: set[str] = set()
_code: "dict[Path, Code]" = {}
_neighbours: dict[str, Path] = {}  # the modules that those files brought in


@dataclass(frozen=True)
class Code:
    """A file and its local imports, laid out so that they import each other from any folder."""

    entry: str
    files: dict[str, bytes]

    @property
    def sha256(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}


def names_a_file(reference: str) -> bool:
    return reference.endswith(".py") or ".py:" in reference


def split_reference(reference: str, what: str) -> tuple[Path, str]:
    file, found, name = reference.rpartition(".py:")
    if not (found and name):
        raise InputError(f"{reference!r} names no {what}. Write path/file.py:name.")
    if not (path := user_path(f"{file}.py").resolve()).is_file():
        raise InputError(f"There is no file {path}, for the {what} {name}. Correct the path.")
    return path, name


def member_of(reference: str, what: str) -> Any:
    path, name = split_reference(reference, what)
    members = vars(load_file(path))
    if name not in members:
        raise unknown(f"{what} in {path.name}", name, [k for k in members if callable(members[k])])
    return members[name]


def load_file(path: Path) -> ModuleType:
    """Once for a command, so that an edit during a run changes neither its code nor its name."""
    if path not in LOADED:
        importlib.invalidate_caches()
        imports = local_imports(path)
        # Another folder may have modules of the same names.
        twins = {
            name: _neighbours[name]
            for name in imports
            if _neighbours.get(name, imports[name]) != imports[name]
        }
        _refuse_late_twins(twins, imports)
        for name in twins:
            _unload(name.partition(".")[0])
        _neighbours.update(
            {name: file for name, file in imports.items() if name not in sys.modules}
        )
        # Named from its path, so that two files called model.py do not meet.
        module = ModuleType(f"cuplot_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
        module.__file__, module.__package__ = str(path), package_of(path)[1]
        module.__spec__ = None
        sys.modules[module.__name__] = module
        with as_a_script(path, "The file must import."):
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        _refuse_late_twins(twins, imports)
        if not imports.keys() <= sys.modules.keys():  # a function will import them later
            folders = {str(path.parent), str(package_of(path)[0])} - {*sys.path}
            sys.path += folders
            _added_to_path.update(folders)
        LOADED[path] = module
        code_of(path, anew=True)
    return LOADED[path]


def code_of(path: Path, anew: bool = False) -> Code:
    """As it was when it was loaded or registered, which is what runs."""
    if anew or path not in _code:
        _code[path] = _read_code(path)
    return _code[path]


def _read_code(path: Path) -> Code:
    imports, (root, package) = local_imports(path), package_of(path)
    files = {path.name: path}
    if package.partition(".")[0] in imports:
        inside = [path, *(file for file in imports.values() if file.is_relative_to(root))]
        files = {file.relative_to(root).as_posix(): file for file in inside}
    for name, file in imports.items():
        if file not in files.values():
            files[name.replace(".", "/") + "/__init__" * (file.stem == "__init__") + ".py"] = file
    return Code(next(iter(files)), {name: file.read_bytes() for name, file in files.items()})


def forget_files() -> None:
    """The next command reads them anew."""
    for name in list(_neighbours):
        _unload(name)
    sys.path[:] = [folder for folder in sys.path if folder not in _added_to_path]
    _added_to_path.clear()
    LOADED.clear()


def forget_edited_files() -> None:
    if any(not path.exists() or _read_code(path) != code_of(path) for path in LOADED):
        forget_files()


@contextmanager
def as_a_script(path: Path, remedy: str) -> Iterator[None]:
    """It can import its neighbours. They get no bytecode, which would miss a quick edit."""
    folders = [str(path.parent), str(package_of(path)[0])]
    sys.path[:0], before, sys.dont_write_bytecode = folders, sys.dont_write_bytecode, True
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{path.name} failed ({located(error)}). {remedy}") from error
    finally:
        sys.dont_write_bytecode = before
        for folder in folders:
            sys.path.remove(folder)


def located(error: BaseException) -> str:
    """The error, and the last line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    files = [(Path(frame.filename), frame.lineno) for frame in frames]
    own = [(file, line) for file, line in files if file.is_file() and not is_installed(file)]
    return first_line(error) + "".join(f", at {file.name}:{line}" for file, line in own[-1:])


def _refuse_late_twins(twins: dict[str, Path], imports: dict[str, Path]) -> None:
    """One that a function imports later would be the other folder's."""
    for name in twins.keys() - sys.modules.keys():
        raise InputError(
            f"{twins[name]} and {imports[name]} are both the module {name}. Rename one, or import "
            "each at the top of its file."
        )


def _unload(package: str) -> None:
    for name in [name for name in _neighbours if f"{name}.".startswith(f"{package}.")]:
        del _neighbours[name]
        sys.modules.pop(name, None)
