"""Finding methods and data sets by reference.

A reference is a registered name, the name of an entry point, or `file.py:Class`. The form
`file.py:Class as name` also carries a registered name, for a process that has not registered it.
"""

import re
import sys
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.text import snake_case
from cuplot_plugin.base.user_code import (
    code_of,
    describe_error,
    load_member,
    names_a_file,
    split_reference,
)


class Registry:
    """The shipped classes of one kind, and those of users.

    Args:
        what: The kind, as error messages name it.
        group: The group of entry points in which installed packages offer theirs.
        shipped_in: The module whose import registers the shipped classes.
    """

    def __init__(self, what: str, group: str, shipped_in: str) -> None:
        self._what, self._group, self._shipped_in = what, group, shipped_in
        self._shipped: dict[str, type[Any]] = {}
        self._classes: dict[str, type[Any]] = {}  # These are the users'.
        self._names: dict[type, str] = {}  # A class keeps its name when a newer copy takes it.

    @property
    def shipped(self) -> dict[str, type[Any]]:
        import_module(self._shipped_in)
        return dict(self._shipped)

    @property
    def names(self) -> list[str]:
        return sorted({*self.shipped, *self.foreign_names})

    @property
    def foreign_names(self) -> set[str]:
        return {*self._classes, *self._entry_points}

    def add(self, name: str, kind: type[Any]) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
            raise InputError(f"A {self._what}'s name is {name!r}. Give a word in lower case.")
        self._names[kind] = name
        if is_shipped(kind):
            self._shipped[name] = kind
            return
        # A file that is loaded again, or a notebook's cell, may register its own class again.
        owner = self.shipped.get(name) or self._classes.get(name)
        if owner and (is_shipped(owner) or owner.__qualname__ != kind.__qualname__):
            del self._names[kind]
            raise InputError(
                f"The name {name!r} is taken by {owner.__name__}. Register yours under another, or "
                "not at all."
            )
        self._classes[name] = kind
        if file := _file_of(kind):
            code_of(file, refresh=True)

    def find(self, reference: str) -> Any:
        if names_a_file(reference):
            return load_member(split_name(reference)[0], self._what)
        point = self._entry_points.get(reference)
        if point and reference in self.shipped:
            raise InputError(
                f"The {self._what} {reference} is ours, and also the entry point {point.value}. "
                "Give that entry point another name, and reinstall its package."
            )
        if registered := self.shipped.get(reference) or self._classes.get(reference):
            return registered
        if point is None:
            raise unknown(self._what, reference, self.names)
        try:
            return point.load()
        except Exception as error:
            raise InputError(
                f"The {self._what} {reference} is {point.value}, which does not load "
                f"({describe_error(error)}). Fix or reinstall its package."
            ) from error

    def name_of(self, reference: str) -> str:
        """Return the name for records and tables. A user's class never gets one of ours."""
        if not names_a_file(reference):
            return reference
        kind = self.find(reference)
        name = split_name(reference)[1] or self._names.get(kind) or snake_case(kind.__name__)
        return f"own_{name}" if name.removesuffix(SUFFIX) in self.shipped else name

    def name_of_class(self, kind: type) -> str:
        """Return a name that is the same however the class was found, and with a curriculum."""
        if "_made_by" in vars(kind):
            _, (kind,) = vars(kind)["_made_by"]
        return self._names[kind] if is_shipped(kind) and kind in self._names else kind.__name__

    def origin_of(self, reference: str) -> tuple[Path, str] | None:
        """Return the file that has a user's class and its name there, or None for one of ours."""
        if names_a_file(reference):
            return split_reference(split_name(reference)[0], self._what)
        kind: type = self.find(reference)
        if is_shipped(kind):
            return None
        file = _file_of(kind)
        members = vars(sys.modules[kind.__module__]) if file else {}
        name = next((name for name, member in members.items() if member is kind), None)
        if not (file and name):
            raise InputError(
                f"The {self._what} {reference} is not at the top level of a file, so a run could "
                "not keep its code. Move it there, and name it as path/file.py:Class."
            )
        return file, name

    def portable(self, reference: str, suffix: str = "") -> str:
        """Return a reference that means the same to a process that has registered nothing."""
        is_portable = names_a_file(reference) or reference in self._entry_points
        origin = None if is_portable else self.origin_of(reference)
        if origin is None:
            return reference + suffix
        return f"{origin[0]}:{origin[1]}{suffix} as {reference}{suffix}"

    @cached_property
    def _entry_points(self) -> dict[str, metadata.EntryPoint]:
        return {point.name.lower(): point for point in metadata.entry_points(group=self._group)}


def is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("cuplot_plugin.")


def split_name(reference: str) -> tuple[str, str]:
    """Split `file.py:Class as name` into its two parts. Without `as`, the name is empty."""
    named = re.fullmatch(r"(.*\.py:\w+) as (\w+)", reference)
    return (named[1], named[2]) if named else (reference, "")


def _file_of(kind: type) -> Path | None:
    file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return file.resolve() if file.is_file() else None


METHODS = Registry("method", "cuplot_plugin.methods", "cuplot_plugin.methods")
DATA_SETS = Registry("data set", "cuplot_plugin.data_sets", "cuplot_plugin.data.sets.registry")
