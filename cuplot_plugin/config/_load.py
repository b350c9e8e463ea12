"""Reading a config file and overrides into a checked yacs node.

Values are read as text and then by their key's type, so `1e-3`, `0` for a rate and `fog` for a list
mean what they look like. yacs's own merge refuses most of those.
"""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin._paths import user_path
from cuplot_plugin.config._schema import DEFAULTS, KEYS
from cuplot_plugin.methods._registry import canonical_name

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "cfgs" if (_PACKAGE / "cfgs").is_dir() else _PACKAGE.parent / "cfgs"
_BASE = "_BASE_"
_NODES = {key.partition(".")[0] for key in KEYS if "." in key}


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> CfgNode:
    written = _read(_locate(user_path(name)), ())
    if not (written or overrides):
        raise InputError(f"{name} sets nothing. Start from a copy of a config in cfgs/.")
    values = DEFAULTS | written
    values.update(_parse(key, value) for key, value in _pairs(overrides))
    cfg = CfgNode(nested(values))
    cfg.freeze()
    return cfg


def nested(values: dict[str, Any]) -> dict[str, Any]:
    """From dotted keys to a dict for each node."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        node, _, leaf = key.rpartition(".")
        (tree.setdefault(node, {}) if node else tree)[leaf] = copy.copy(value)
    return tree


def value_of(cfg: CfgNode, key: str) -> Any:
    node, _, leaf = key.rpartition(".")
    return (cfg[node] if node else cfg)[leaf]


def _locate(path: Path) -> Path:
    for candidate in (path, SHIPPED / path, SHIPPED.parent / path):
        if candidate.is_file():
            return candidate
    shipped = [f"cfgs/{file.relative_to(SHIPPED).as_posix()}" for file in SHIPPED.glob("*/[!_]*")]
    raise unknown("config file", str(path), sorted(shipped))


def _parse(written: str, value: Any) -> tuple[str, Any]:
    key = written.upper()
    if key not in KEYS:
        same_leaf = [known for known in KEYS if known.split(".")[-1] == key.split(".")[-1]]
        raise unknown("config key", written, same_leaf or KEYS)
    parsed = KEYS[key].parse(key, value)
    return key, canonical_name(parsed) if key == "MODEL.ADAPTATION" else parsed


def _pairs(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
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
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid YAML. Mend this and save as UTF-8: {error}"
        ) from error
    values: dict[str, Any] = {}
    for line, written, node in _entries(path, root, ""):
        try:
            key, value = (_BASE, _text(node)) if written == _BASE else _parse(written, _value(node))
            if key in values:
                raise InputError(f"{key} is set twice. Remove one of the two.")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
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


def _entries(
    path: Path, node: yaml.Node | None, prefix: str
) -> Iterator[tuple[int, str, yaml.Node]]:
    """(line, dotted key, value). The nodes show a repeated key, which a dict would hide."""
    if node is None or _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise InputError(
            f"{path}, line {node.start_mark.line + 1}: {prefix[:-1] or 'a config'} must hold "
            "lines of the form `KEY: value`."
        )
    for name, value in node.value:
        key = prefix + _text(name)
        if not prefix and (key.upper() in _NODES or isinstance(value, yaml.MappingNode)):
            yield from _entries(path, value, f"{key}.")
        else:
            yield name.start_mark.line + 1, key, value


def _value(node: yaml.Node) -> str | list[str]:
    return [*map(_text, node.value)] if isinstance(node, yaml.SequenceNode) else _text(node)


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError("A value is nested too deeply. Give a single value, or a flat list.")
    return "" if _is_null(node) else str(node.value)


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
