"""Reading a config file and overrides into a checked yacs node.

Values are read as text and then by their key's type, so `1e-3`, `0` for a learning rate and `fog`
for a list mean what they look like. yacs's own merge refuses most of those. Until they become a
node, settings are a flat dict by dotted key, such as `{"OPTIM.LR": 0.001}`.
"""

import copy
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.retired import RETIRED_KEYS, retired
from cuplot_plugin.config import yaml_files
from cuplot_plugin.config.own_keys import (
    DATA_SET,
    METHOD,
    defaults_for,
    foreign_keys,
    tuning_digest,
    with_released_defaults,
)
from cuplot_plugin.config.schema import INSTEAD_OF_ZERO, KEYS, ONE_METHODS_KEYS
from cuplot_plugin.config.yaml_files import MAX_DEPTH, Key, Value, as_pairs, as_text, errors_at
from cuplot_plugin.core.registry import canonical_name
from cuplot_plugin.storage.migrations import migrate_retired_keys

SHIPPED = yaml_files.shipped_folder("cfgs")
KEY_IN_PATH = re.compile(r"\{([A-Z][A-Z_.]*)\}")  # MODEL.CKPT_PATH may hold such placeholders.
_BASE = "_BASE_"
_NODES = {key.partition(".")[0] for key in KEYS if "." in key}


@dataclass(frozen=True)
class _Deferred:
    """A value that cannot be parsed until the method and the data set are known.

    Its key may be declared by either of them.
    """

    written_key: str
    value: Any
    owners: Mapping[str, Any] = field(default_factory=dict)  # Its file names these two.
    is_from_config: bool = False  # It is no override, and no value of a study.


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    """Return the frozen config of a file, under overrides such as `["OPTIM.LR", "1e-4"]`."""
    return config_of(read_values(name, overrides))


def read_values(name: str | Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Return the values that the file and the overrides set, without the defaults."""
    in_file = read_file(name, may_be_empty=bool(overrides))
    return resolve(merge(in_file, dict(parse_setting(*pair) for pair in pairs(overrides))))


def read_file(name: str | Path, may_be_empty: bool = False) -> dict[str, Any]:
    """Return the values of a file and its bases. They have yet to go through `resolve`."""
    values = _read_with_bases(yaml_files.find_file(name, SHIPPED, "config file"), ())
    if not (values or may_be_empty):
        raise InputError(f"{name} sets nothing. Start from a copy of a config in cfgs/.")
    return values


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge settings, of which later ones win. A new TUNING.SELECTION drops the earlier digest."""
    values: dict[str, Any] = {}
    for layer in layers:
        if "TUNING.SELECTION" in layer:
            values.pop("TUNING.DIGEST", None)
        values |= layer
    return values


def resolve(values: Mapping[str, Any], others: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """Parse the deferred values, now that the method and the data set are known.

    A key is dropped with a warning if it belongs to another method or data set of the user's,
    which the key's own file or one of `others` names.
    """
    specs, result, stored = KEYS | foreign_keys(values), {}, {}
    for key, value in values.items():
        if not isinstance(value, _Deferred):
            result[key] = value
            continue
        with errors_at(value.written_key):
            if key in specs:
                result[key] = specs[key].parse(key, value.value)
            elif key in RETIRED_KEYS and value.is_from_config:  # A bundle's config may have it.
                stored[key] = value.value
            elif key in RETIRED_KEYS:
                raise retired(key)
            elif any(key in foreign_keys(other) for other in (value.owners, *others)):
                warnings.warn(f"{values.get(METHOD, 'source')} does not use {key}", stacklevel=1)
            else:
                same_leaf = [one for one in specs if one.split(".")[-1] == key.split(".")[-1]]
                raise unknown("config key", value.written_key, same_leaf or specs)
    return migrate_retired_keys(stored) | result


def config_of(values: Mapping[str, Any]) -> CfgNode:
    """Return a frozen node with the resolved `values` over the defaults."""
    full = defaults_for(values) | dict(values)

    def fill_placeholder(match: re.Match[str]) -> str:
        if match[1] not in full:
            raise unknown("key in MODEL.CKPT_PATH", match[1], full)
        value = full[match[1]]
        if match[1].endswith("_DIR"):
            return str(value)
        text = "+".join(map(str, value)) if isinstance(value, list) else Path(str(value)).name
        return re.sub(r"[^\w.+-]", "_", text)

    path = KEY_IN_PATH.sub(fill_placeholder, full["MODEL.CKPT_PATH"])
    cfg = CfgNode(nested(full | {"MODEL.CKPT_PATH": path}))
    cfg.freeze()
    return cfg


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into a dict for each node."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        node, _, leaf = key.rpartition(".")
        (tree.setdefault(node, {}) if node else tree)[leaf] = copy.copy(value)
    return tree


def config_text(values: Mapping[str, Any], comment: str) -> str:
    """Return the text of a config file that needs no other file."""
    return f"# {comment}\n{yaml.safe_dump(nested(values), allow_unicode=True)}"


def value_of(cfg: CfgNode, key: str) -> Any:
    """Return the value of a dotted key."""
    node, _, leaf = key.rpartition(".")
    return (cfg[node] if node else cfg)[leaf]


def parse_setting(written_key: str, value: Value) -> tuple[str, Any]:
    """Return the key in upper case, and its value, which is parsed now or else deferred."""
    key = written_key.upper()
    text = [as_text(item) for item in value] if isinstance(value, list) else as_text(value)
    if key not in KEYS or key in ONE_METHODS_KEYS:
        return key, _Deferred(written_key, text)
    try:
        parsed = KEYS[key].parse(key, text)
    except InputError as error:
        if key not in INSTEAD_OF_ZERO:
            raise
        raise InputError(f"{error} {INSTEAD_OF_ZERO[key]}") from error
    return key, canonical_name(parsed) if key == METHOD else parsed


def pairs(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of a command line's `KEY VALUE` and `KEY=VALUE` words."""
    words = iter(overrides)
    for word in words:
        key, equals, joined = word.partition("=")
        value = joined if equals else next(words, None)
        if value is None:
            raise InputError(
                f"The override {word!r} has no value. Write KEY VALUE pairs, and a list as one "
                "word: CORRUPTION.TYPE fog,snow."
            )
        yield key, value


def dotted_pairs(mapping: Value, what: str) -> Iterator[tuple[Key, Value]]:
    """Yield a file's keys and values, with those inside a node as `NODE.KEY`."""
    for key, value in as_pairs(mapping, what):
        if key.upper() in _NODES or isinstance(value, tuple):
            with errors_at(key):
                inner_pairs = as_pairs(value, key)
            yield from ((Key(f"{key}.{leaf}").at(leaf.place), inner) for leaf, inner in inner_pairs)
        else:
            yield key, value


def _read_with_bases(path: Path, derived: tuple[Path, ...]) -> dict[str, Any]:
    """Return a file's values over those of its `_BASE_`. `derived` are the files that led here."""
    if path.resolve() in derived:
        raise InputError(f"{path} is its own {_BASE}. Remove one link of the circle.")
    if len(derived) > MAX_DEPTH:
        raise InputError(f"{path} is a {_BASE} over {MAX_DEPTH} files deep. Merge some.")
    own: dict[str, Any] = {}
    for written_key, value in dotted_pairs(yaml_files.read_yaml(path), "a config"):
        with errors_at(written_key):
            if (key := written_key.upper()) in own:
                raise InputError(f"{key} is set twice. Remove one of the two.")
            own[key] = as_text(value) if key == _BASE else parse_setting(written_key, value)[1]
    base = {}
    if _BASE in own:
        base = _read_with_bases(_find_base(path, own.pop(_BASE)), (*derived, path.resolve()))
    values = merge(base, own)
    owners = {key: values[key] for key in (METHOD, DATA_SET) if key in values}
    for key, setting in values.items():
        if isinstance(setting, _Deferred) and not setting.owners:
            values[key] = replace(setting, owners=owners, is_from_config=True)
    if own.get("TUNING.SELECTION", "none") != "none" and not own.get("TUNING.DIGEST"):
        values["TUNING.DIGEST"] = tuning_digest(resolve(values))
    elif own.get("TUNING.DIGEST"):
        values |= with_released_defaults(resolve(values))
    return values


def _find_base(path: Path, name: str) -> Path:
    if (path.parent / name).is_file():
        return path.parent / name
    try:
        return yaml_files.find_file(name, SHIPPED, "config")
    except InputError as error:
        raise InputError(
            f"The {_BASE} of {path} is {path.parent / name}, which does not exist. Give it "
            f"relative to that file, or name a shipped config. {error}"
        ) from error
