"""Finding and reading YAML files. Values stay text, since each key decides what its value means."""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import yaml

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.paths import user_path

MAX_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # An alias counts as all the values that it stands for.
_PACKAGE = Path(__file__).resolve().parents[1]
# YAML allows tabs on an empty line, before a comment and after a list's dash. libyaml does not.
_HARMLESS_TABS = re.compile(r"(?m)^(?:[ \t]+(?=#|\r?$)| *(?:-[ \t]+)+)")


class Key(str):
    """A mapping's key, with the file and line that it was read from."""

    place = ""

    def at(self, place: str) -> "Key":
        self.place = place
        return self


# A mapping is a tuple of pairs, because a dict would hide a key that is repeated.
Value: TypeAlias = "str | list[Value] | tuple[tuple[Key, Value], ...]"


class LocatedError(InputError):
    """A mistake in a file, whose message begins with the file and line."""


@contextmanager
def errors_at(key: str) -> Iterator[None]:
    """Begin the block's input errors with the key's file and line, if it came from a file."""
    try:
        yield
    except InputError as error:
        if isinstance(error, LocatedError) or not isinstance(key, Key):
            raise
        raise LocatedError(f"{key.place}: {error}") from error


def shipped_folder(name: str) -> Path:
    """Return `cfgs` or `studies`, which a wheel has in the package and a checkout beside it."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def find_file(name: str | Path, shipped: Path, what: str) -> Path:
    """Return the user's file of this name, or else the one in the folder `shipped`."""
    path = user_path(name)
    for candidate in (path, shipped / path, shipped.parent / path):
        if candidate.is_file():
            return candidate
    files = [file.relative_to(shipped.parent).as_posix() for file in shipped.rglob("[!_]*.yaml")]
    raise unknown(what, str(path), sorted(files))


def read_yaml(path: Path) -> Value:
    """Return the mapping in a file. Every scalar is a text, and null is the empty one."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Check that it is the right file.")
    too_deep = InputError(f"{path} is nested over {MAX_DEPTH} deep. Flatten it.")
    counter = itertools.count()

    def convert(node: yaml.Node, depth: int) -> Value:
        if next(counter) > MAX_VALUES:
            raise InputError(f"{path} expands to over {MAX_VALUES:,} values. Remove its aliases.")
        if depth > MAX_DEPTH:  # An alias inside its own anchor has no end.
            raise too_deep
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return tuple((to_key(key), convert(value, depth + 1)) for key, value in node.value)
        return "" if node.tag == "tag:yaml.org,2002:null" else str(node.value)

    def to_key(node: yaml.Node) -> Key:
        place = f"{path}, line {node.start_mark.line + 1}"
        if not isinstance(node, yaml.ScalarNode) or node.value == "<<":
            raise LocatedError(f"{place}: only a name can be a key, not <<. Write the keys out.")
        return Key(node.value).at(place)

    try:
        text = content.decode(json.detect_encoding(content))
        text = _HARMLESS_TABS.sub(lambda match: match[0].replace("\t", " "), text)
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):  # Deep nesting would crash `compose`.
            if isinstance(event, yaml.CollectionStartEvent | yaml.CollectionEndEvent):
                depth += 1 if isinstance(event, yaml.CollectionStartEvent) else -1
            if depth > MAX_DEPTH:
                raise too_deep
        root = yaml.compose(text, yaml.CSafeLoader)
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(
            f"{path} is not valid YAML. Fix this, indent with spaces, and save as UTF-8: {error}"
        ) from error
    return as_pairs(convert(root, 0), str(path)) if root else ()


def as_pairs(value: Value, what: str) -> tuple[tuple[Key, Value], ...]:
    """Return a mapping's keys and values. An empty value counts as an empty mapping."""
    if value != "" and not isinstance(value, tuple):
        raise InputError(f"{what} must hold lines of the form `KEY: value`.")
    return value if isinstance(value, tuple) else ()


def as_dict(value: Value, what: str, allowed: Collection[str] = ()) -> dict[str, Value]:
    """Return a mapping in which no key may repeat.

    If keys are `allowed`, they are matched in any case, and those without a value are left out.
    """
    result: dict[str, Value] = {}
    for written, inner in as_pairs(value, what):
        key = Key(written.lower()).at(written.place) if allowed else written
        with errors_at(key):
            if allowed and key not in allowed:
                raise unknown(f"part of {what}", written, allowed)
            if key in result:
                raise InputError(f"{key} is there twice. Rename or remove one.")
        result[key] = inner
    return {key: inner for key, inner in result.items() if inner != "" or not allowed}


def as_list(value: Value) -> list[Value]:
    """Return a list's entries. Any other value counts as a list of one."""
    return value if isinstance(value, list) else [value]


def as_text(value: Value) -> str:
    if not isinstance(value, str):
        raise InputError("A value is nested too deeply. Give a single value, or a flat list.")
    return value
