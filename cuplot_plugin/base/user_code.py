"""Loading a user's model, method or data set from a reference such as `path/file.py:name`."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory, unknown
from cuplot_plugin.base.local_imports import is_installed, local_imports, package_of
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.syntax import syntax_sha256

LOADED: dict[Path, ModuleType] = {}
_added_to_path: set[str] = set()
_code: "dict[Path, Code]" = {}
_imported: dict[str, Path] = {}  # These are the local modules that the loaded files brought in.


@dataclass(frozen=True)
class Code:
    """A file and its local imports, laid out so that they import each other from any folder."""

    entry: str
    files: dict[str, bytes]

    @property
    def sha256(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}

    @property
    def syntax_sha256(self) -> dict[str, str]:
        """Return hashes that comments, docstrings and layout do not change."""
        return {name: syntax_sha256(content) for name, content in self.files.items()}


def names_a_file(reference: str) -> bool:
    return reference.endswith(".py") or ".py:" in reference


def split_reference(reference: str, what: str) -> tuple[Path, str]:
    """Return the file and the name in a reference. Errors call the thing `what`."""
    file, found, name = reference.rpartition(".py:")
    if not (found and name):
        raise InputError(f"{reference!r} names no {what}. Write path/file.py:name.")
    if not (path := user_path(f"{file}.py").resolve()).is_file():
        raise InputError(f"There is no file {path}, for the {what} {name}. Correct the path.")
    return path, name


def load_member(reference: str, what: str) -> Any:
    path, name = split_reference(reference, what)
    members = vars(load_file(path))
    if name not in members:
        raise unknown(f"{what} in {path.name}", name, [k for k in members if callable(members[k])])
    return members[name]


def load_file(path: Path) -> ModuleType:
    """Run the file once per command, so that an edit changes neither a run's code nor its name."""
    if path in LOADED:
        return LOADED[path]
    importlib.invalidate_caches()
    imports = local_imports(path)
    # An earlier file may have imported modules of the same names from another folder.
    clashes = {name: file for name, file in _imported.items() if imports.get(name, file) != file}
    _refuse_lazy_clashes(clashes, imports)
    for name in clashes:
        _unload(name.partition(".")[0])
    _imported.update({name: file for name, file in imports.items() if name not in sys.modules})

    # The name comes from the path, so that two files called model.py stay apart.
    module = ModuleType(f"cuplot_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, module.__package__ = str(path), package_of(path)[1]
    sys.modules[module.__name__] = module
    with as_a_script(path, "The file must import."):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    _refuse_lazy_clashes(clashes, imports)
    if not imports.keys() <= sys.modules.keys():  # A function will import the rest later.
        folders = {str(path.parent), str(package_of(path)[0])} - set(sys.path)
        sys.path += folders
        _added_to_path.update(folders)
    LOADED[path], _code[path] = module, _read_code(path)
    return module


def code_of(path: Path, refresh: bool = False) -> Code:
    """Return the code as it was when it was loaded or registered, since that is what runs."""
    if refresh or path not in _code:
        _code[path] = _read_code(path)
    return _code[path]


def forget_files() -> None:
    """Unload the users' files, so that the next command reads them again."""
    for name in list(_imported):
        _unload(name)
    sys.path[:] = [folder for folder in sys.path if folder not in _added_to_path]
    _added_to_path.clear()
    LOADED.clear()


def forget_edited_files() -> None:
    if any(not path.exists() or _read_code(path) != code_of(path) for path in LOADED):
        forget_files()


@contextmanager
def as_a_script(path: Path, remedy: str) -> Iterator[None]:
    """Let the file import its neighbours. They get no bytecode, which could hide a quick edit."""
    folders, earlier = [str(path.parent), str(package_of(path)[0])], sys.dont_write_bytecode
    sys.path[:0], sys.dont_write_bytecode = folders, True
    try:
        with as_input_error(f"{path.name} failed", remedy):
            yield
    finally:
        sys.dont_write_bytecode = earlier
        for folder in folders:
            sys.path.remove(folder)


@contextmanager
def as_input_error(problem: str, remedy: str) -> Iterator[None]:
    """Turn whatever a user's code raises in the block into an `InputError`, with its cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        if frames := _from_the_users_code(error):
            shown = "".join(traceback.format_list(frames))
            raise InputError(
                f"{problem} ({describe_error(error)}).\n"
                f"Traceback (most recent call last):\n{shown}{type(error).__name__}: {error}"
            ) from error
        raise InputError(f"{problem} ({first_line(error)}). {remedy}") from error


def _from_the_users_code(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the traceback from the first frame in the user's own files, if it has one."""
    frames = traceback.extract_tb(error.__traceback__)
    return list(dropwhile(lambda frame: not _is_the_users(frame), frames))


def _is_the_users(frame: traceback.FrameSummary) -> bool:
    file = Path(frame.filename)
    return file.is_file() and not is_installed(file.resolve())


def describe_error(error: BaseException) -> str:
    """Return the error, and the last line of the user's own code that led to it."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _is_the_users(frame):
            return f"{first_line(error)}, at {Path(frame.filename).name}:{frame.lineno}"
    return first_line(error)


def _read_code(path: Path) -> Code:
    imports, (root, package) = local_imports(path), package_of(path)
    files = {path.name: path}
    if package.partition(".")[0] in imports:  # It imports its own package, so keep that layout.
        inside = [path, *(file for file in imports.values() if file.is_relative_to(root))]
        files = {file.relative_to(root).as_posix(): file for file in inside}
    for name, file in imports.items():
        if file not in files.values():
            ending = "/__init__.py" if file.stem == "__init__" else ".py"
            files[name.replace(".", "/") + ending] = file
    return Code(next(iter(files)), {name: file.read_bytes() for name, file in files.items()})


def _refuse_lazy_clashes(clashes: dict[str, Path], imports: dict[str, Path]) -> None:
    """Refuse a clashing module that is not imported yet: a function could get the wrong one."""
    for name in clashes.keys() - sys.modules.keys():
        raise InputError(
            f"{clashes[name]} and {imports[name]} are both the module {name}. Rename one, or "
            "import each at the top of its file."
        )


def _unload(package: str) -> None:
    for name in [name for name in _imported if f"{name}.".startswith(f"{package}.")]:
        del _imported[name]
        sys.modules.pop(name, None)
