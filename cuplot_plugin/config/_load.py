"""Reading a config file and overrides into a checked yacs node.

Values are read as text and then by their key's type, so `1e-3`, `0` for a rate and `fog` for a list
mean what they look like. yacs's own merge refuses most of those.
"""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin.config import _yaml
from cuplot_plugin.config._schema import DEFAULTS, KEYS
from cuplot_plugin.methods._registry import canonical_name

SHIPPED = _yaml.shipped("cfgs")
_BASE = "_BASE_"
KEY_IN_PATH = re.compile(r"\{([A-Z][A-Z_.]*)\}")  # of MODEL.CKPT_PATH
NODES = {key.partition(".")[0] for key in KEYS if "." in key}


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    return config_of(read_values(name, overrides))


def read_values(name: str | Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """What the file and the overrides set, by dotted key."""
    written = _read(_yaml.locate(name, SHIPPED, "config file"), ())
    if not (written or overrides):
        raise InputError(f"{name} sets nothing. Start from a copy of a config in cfgs/.")
    return written | parse_overrides(overrides)


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    return dict(parse_setting(key, value) for key, value in pairs(overrides))


def config_of(values: Mapping[str, Any]) -> CfgNode:
    """The defaults under checked `values`."""
    full = DEFAULTS | dict(values)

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


def parse_setting(written: str, value: Any) -> tuple[str, Any]:
    key = written.upper()
    if key not in KEYS:
        same_leaf = [known for known in KEYS if known.split(".")[-1] == key.split(".")[-1]]
        raise unknown("config key", written, same_leaf or KEYS)
    parsed = KEYS[key].parse(key, value)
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
    if len(including) > _yaml.MOST_DEPTH:
        raise InputError(f"{path} is a {_BASE} over {_yaml.MOST_DEPTH} files deep. Merge some.")
    values: dict[str, Any] = {}
    for written, node in _yaml.dotted(path, _yaml.compose(path), "a config", NODES):
        try:
            if written == _BASE:
                key, value = _BASE, _yaml.text(node)
            else:
                key, value = parse_setting(written, _yaml.value(node))
            if key in values:
                raise InputError(f"{key} is set twice. Remove one of the two.")
        except InputError as error:
            raise InputError(f"{_yaml.place(path, node)}: {error}") from error
        values[key] = value
    if _BASE not in values:
        return values
    base = path.parent / values.pop(_BASE)
    if not base.is_file():
        raise InputError(
            f"The {_BASE} of {path} is {base}, which does not exist. Give it relative to that "
            "file, or copy it along."
        )
    return _read(base, (*including, path.resolve())) | values
