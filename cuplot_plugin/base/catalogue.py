"""Methods and data sets by reference: a registered name, an entry point's, or `file.py:Class`."""

import re
import sys
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.text import snake_case
from cuplot_plugin.base.user_code import code_of, located, member_of, names_a_file, split_reference


def is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("cuplot_plugin.")


class Catalogue:
    """`file.py:Class as name` also gives a name, so that another process gets a registered one.

    `yielding` are those of our names that users may have taken before we did. Theirs come first.
    """

    def __init__(self, what: str, group: str, shipped_in: str, yielding: str) -> None:
        self._what, self._group, self._shipped_in = what, group, shipped_in
        self.yielding = set(yielding.split())
        self._shipped: dict[str, type[Any]] = {}
        self._classes: dict[str, type[Any]] = {}  # of users
        self._given: dict[type, str] = {}  # which outlasts another class's taking the name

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
        classes = self._shipped if is_shipped(kind) else self._classes
        is_free = is_shipped(kind) or name in self.yielding
        taken = classes.get(name) if is_free else self._registered(name)
        # A file that is loaded again, or a notebook's cell, registers its class again.
        if taken and (is_shipped(taken) or taken.__qualname__ != kind.__qualname__):
            raise InputError(
                f"The name {name!r} is taken by {taken.__name__}. Register yours under another, or "
                "not at all."
            )
        classes[name], self._given[kind] = kind, name
        if not is_shipped(kind) and (file := _file_of(kind)):
            code_of(file, anew=True)

    def find(self, reference: str) -> Any:
        if names_a_file(reference):
            return member_of(split_name(reference)[0], self._what)
        if registered := self._registered(reference):
            return registered
        if reference not in self._entry_points:
            raise unknown(self._what, reference, self.names)
        point = self._entry_points[reference]
        try:
            return point.load()
        except Exception as error:
            raise InputError(
                f"The {self._what} {reference} is {point.value}, which does not load "
                f"({located(error)}). Mend or reinstall its package."
            ) from error

    def name_of(self, reference: str) -> str:
        """In records and tables. A user's class never gets the name of one of ours."""
        if not names_a_file(reference):
            return reference
        kind = self.find(reference)
        name = split_name(reference)[1] or self._given.get(kind) or snake_case(kind.__name__)
        return "own_" * (name.removesuffix(SUFFIX) in self.shipped.keys() - self.yielding) + name

    def name_of_class(self, kind: type) -> str:
        """The same for its hooked form, and however the class was reached."""
        kind = vars(kind)["_made_by"][1][0] if "_made_by" in vars(kind) else kind
        return self._given[kind] if is_shipped(kind) and kind in self._given else kind.__name__

    def origin_of(self, reference: str) -> tuple[Path, str] | None:
        """The file that has a user's class, and its name there."""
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

    def portable(self, reference: str, hook: str = "") -> str:
        """What means the same to a process that has registered nothing."""
        is_portable = names_a_file(reference) or reference in self._entry_points
        origin = None if is_portable else self.origin_of(reference)
        if origin is None:
            return reference + hook
        return f"{origin[0]}:{origin[1]}{hook} as {reference}{hook}"

    def _registered(self, name: str) -> type[Any] | None:
        import_module(self._shipped_in)
        is_theirs = name in self.yielding and name in self.foreign_names
        return self._classes.get(name) or (None if is_theirs else self._shipped.get(name))

    @cached_property
    def _entry_points(self) -> dict[str, metadata.EntryPoint]:
        return {point.name.lower(): point for point in metadata.entry_points(group=self._group)}


def _file_of(kind: type) -> Path | None:
    file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    return file.resolve() if file.is_file() else None


def split_name(reference: str) -> tuple[str, str]:
    """Without the name that `as` gives it; and that name, or nothing."""
    named = re.fullmatch(r"(.*\.py:\w+) as (\w+)", reference)
    return (named[1], named[2]) if named else (reference, "")


METHODS = Catalogue(
    "method",
    "cuplot_plugin.methods",
    "cuplot_plugin.methods",
    yielding="cmf dplot lame neo rdumb rem rotta zerosiam",
)
DATA_SETS = Catalogue(
    "data set",
    "cuplot_plugin.data_sets",
    "cuplot_plugin.data.sets.registry",
    yielding="imagenet_a imagenet_k imagenet_r imagenet_v2",
)
