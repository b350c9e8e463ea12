"""Reading a config file and overrides into a checked yacs node.

Values are read as text and then by their key's type, so `1e-3`, `0` for a rate and `fog` for a list
mean what they look like. yacs's own merge refuses most of those.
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
from cuplot_plugin.config import yaml_nodes
from cuplot_plugin.config.own_keys import (
    DATA_SET,
    METHOD,
    defaults_for,
    foreign_keys,
    tuning_digest,
)
from cuplot_plugin.config.schema import INSTEAD_OF_ZERO, KEYS, ONE_METHODS_KEYS
from cuplot_plugin.core.registry import canonical_name

SHIPPED = yaml_nodes.shipped("cfgs")
_BASE = "_BASE_"
KEY_IN_PATH = re.compile(r"\{([A-Z][A-Z_.]*)\}")  # of MODEL.CKPT_PATH
NODES = {key.partition(".")[0] for key in KEYS if "." in key}


@dataclass(frozen=True)
class _Unparsed:
    """A value whose key is one method's or data set's. It waits until those two are known."""

    written: str
    value: Any
    place: str = ""
    beside: Mapping[str, Any] = field(default_factory=dict)  # what its file names as those two


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    return config_of(read_values(name, overrides))


def read_values(name: str | Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """What the file and the overrides set, by dotted key."""
    return settled(
        layered(read_file(name, may_be_empty=bool(overrides)), parse_overrides(overrides))
    )


def read_file(name: str | Path, may_be_empty: bool = False) -> dict[str, Any]:
    """Its values, which have yet to be `settled`."""
    written = _read(yaml_nodes.locate(name, SHIPPED, "config file"), ())
    if not (written or may_be_empty):
        raise InputError(f"{name} sets nothing. Start from a copy of a config in cfgs/.")
    return written


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later ones win. One that says how the settings were chosen says it of its own."""
    values: dict[str, Any] = {}
    for layer in layers:
        if "TUNING.SELECTION" in layer:
            values.pop("TUNING.DIGEST", None)
        values |= layer
    return values


def settled(values: Mapping[str, Any], others: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """With the keys of a user's method and data set parsed.

    A key of another of the user's, which its file or one of `others` names, is dropped aloud.
    """
    specs, result = foreign_keys(values), {}
    for key, value in values.items():
        if not isinstance(value, _Unparsed):
            result[key] = value
            continue
        try:
            if spec := specs.get(key, KEYS.get(key)):
                result[key] = spec.parse(key, value.value)
            elif any(key in foreign_keys(other) for other in (value.beside, *others)):
                warnings.warn(f"{values.get(METHOD, 'source')} does not use {key}", stacklevel=1)
            else:
                known = [*KEYS, *specs]
                same_leaf = [one for one in known if one.split(".")[-1] == key.split(".")[-1]]
                raise unknown("config key", value.written, same_leaf or known)
        except InputError as error:
            raise InputError(f"{value.place}: " * bool(value.place) + str(error)) from error
    return result


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    return dict(parse_setting(key, value) for key, value in pairs(overrides))


def config_of(values: Mapping[str, Any]) -> CfgNode:
    """The defaults under checked `values`."""
    full = defaults_for(values) | dict(values)

    def filled(match: re.Match[str]) -> str:
        if match[1] not in full:
            raise unknown("key in MODEL.CKPT_PATH", match[1], full)
        value = full[match[1]]
        if match[1].endswith("_DIR"):
            return str(value)
        text = "+".join(map(str, value)) if isinstance(value, list) else Path(str(value)).name
        return re.sub(r"[^\w.+-]", "_", text)

    path = KEY_IN_PATH.sub(filled, full["MODEL.CKPT_PATH"])
    cfg = CfgNode(nested(full | {"MODEL.CKPT_PATH": path}))
    cfg.freeze()
    return cfg


def nested(values: dict[str, Any]) -> dict[str, Any]:
    """From dotted keys to a dict for each node."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        node, _, leaf = key.rpartition(".")
        (tree.setdefault(node, {}) if node else tree)[leaf] = copy.copy(value)
    return tree


def config_text(values: Mapping[str, Any], comment: str) -> str:
    """A config file that needs no other."""
    return f"# {comment}\n{yaml.safe_dump(nested(dict(values)), allow_unicode=True)}"


def value_of(cfg: CfgNode, key: str) -> Any:
    node, _, leaf = key.rpartition(".")
    return (cfg[node] if node else cfg)[leaf]


def parse_setting(written: str, value: Any, place: str = "") -> tuple[str, Any]:
    if (key := written.upper()) not in KEYS or key in ONE_METHODS_KEYS:
        return key, _Unparsed(written, value, place)
    try:
        parsed = KEYS[key].parse(key, value)
    except InputError as error:
        if key not in INSTEAD_OF_ZERO:
            raise
        raise InputError(f"{error} {INSTEAD_OF_ZERO[key]}") from error
    return key, canonical_name(parsed) if key == "MODEL.ADAPTATION" else parsed


def pairs(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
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


def _read(path: Path, including: tuple[Path, ...]) -> dict[str, Any]:
    """The file's values, over those of its `_BASE_`."""
    if path.resolve() in including:
        raise InputError(f"{path} is its own {_BASE}. Remove one link of the circle.")
    if len(including) > yaml_nodes.MOST_DEPTH:
        raise InputError(
            f"{path} is a {_BASE} over {yaml_nodes.MOST_DEPTH} files deep. Merge some."
        )
    values: dict[str, Any] = {}
    for written, node in yaml_nodes.dotted(path, yaml_nodes.compose(path), "a config", NODES):
        try:
            if written.upper() == _BASE:
                key, value = _BASE, yaml_nodes.text(node)
            else:
                key, value = parse_setting(
                    written, yaml_nodes.value(node), yaml_nodes.place(path, node)
                )
            if key in values:
                raise InputError(f"{key} is set twice. Remove one of the two.")
        except InputError as error:
            raise InputError(f"{yaml_nodes.place(path, node)}: {error}") from error
        values[key] = value
    own = values
    if _BASE in own:
        values = layered(_read(_base_of(path, own.pop(_BASE)), (*including, path.resolve())), own)
    named = {key: values[key] for key in (METHOD, DATA_SET) if key in values}
    for key, value in values.items():
        if isinstance(value, _Unparsed) and not value.beside:
            values[key] = replace(value, beside=named)
    if own.get("TUNING.SELECTION", "none") != "none" and not own.get("TUNING.DIGEST"):
        values["TUNING.DIGEST"] = tuning_digest(settled(values))
    return values


def _base_of(path: Path, name: str) -> Path:
    if (path.parent / name).is_file():
        return path.parent / name
    try:
        return yaml_nodes.locate(name, SHIPPED, "config")
    except InputError as error:
        raise InputError(
            f"The {_BASE} of {path} is {path.parent / name}, which does not exist. Give it "
            f"relative to that file, or name a shipped config. {error}"
        ) from error
