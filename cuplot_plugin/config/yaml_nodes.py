"""YAML files as trees of text. What a value means is for its key to say, not for YAML."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.paths import user_path

_PACKAGE = Path(__file__).resolve().parents[1]
MOST_BYTES = 256_000
MOST_DEPTH = 20
MOST_VALUES = 100_000  # with aliases written out


class _TabbedLoader(yaml.SafeLoader):
    """YAML allows a tab wherever a space only separates. PyYAML allows none."""

    def peek(self, index: int = 0) -> str:
        char = super().peek(index)
        return " " if char == "\t" else char

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        if self.flow_level or self.peek() == "\0":
            return
        before = self.buffer[self.pointer - self.column : self.pointer]
        if before.isspace() and "\t" in before:  # how deep it indents is the editor's secret
            raise yaml.MarkedYAMLError(None, None, "indent with spaces, not tabs", self.get_mark())


def shipped(folder: str) -> Path:
    """A wheel has `cfgs` and `studies` inside the package, and a checkout beside it."""
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


def locate(name: str | Path, folder: Path, what: str) -> Path:
    """The user's file, or else one of that name that ships in `folder`."""
    path = user_path(name)
    for candidate in (path, folder / path, folder.parent / path):
        if candidate.is_file():
            return candidate
    files = [file.relative_to(folder.parent).as_posix() for file in folder.rglob("[!_]*.yaml")]
    raise unknown(what, str(path), sorted(files))


def compose(path: Path) -> yaml.Node | None:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES:,} bytes. Check that it is the right file.")
    try:
        depth = 0
        for event in yaml.parse(content, _TabbedLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise InputError(f"{path} is nested over {MOST_DEPTH} deep. Flatten it.")
        root = yaml.compose(content, _TabbedLoader)
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML. Mend this and save as UTF-8: {error}"
        ) from error
    waiting, values = [root], 0
    while waiting:
        node, values = waiting.pop(), values + 1
        if isinstance(node, yaml.CollectionNode):
            waiting += (
                node.value if isinstance(node, yaml.SequenceNode) else [v for _, v in node.value]
            )
        if values + len(waiting) > MOST_VALUES:
            raise InputError(f"{path} expands to over {MOST_VALUES:,} values. Remove its aliases.")
    return root


def entries(path: Path, node: yaml.Node | None, what: str) -> Iterator[tuple[str, yaml.Node]]:
    """A mapping's (key, value) pairs, with any repeated key, which a dict would hide."""
    if node is None or is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{place(path, node)}: {what} must hold lines of the form `KEY: value`.")
    for name, value in node.value:
        if name.tag == "tag:yaml.org,2002:merge":
            raise InputError(f"{place(path, name)}: << is not read. Write the keys out.")
        yield text(name), value


def unique(path: Path, node: yaml.Node | None, what: str) -> dict[str, yaml.Node]:
    found: dict[str, yaml.Node] = {}
    for key, inner in entries(path, node, what):
        if key in found:
            raise InputError(f"{place(path, inner)}: {key} is there twice. Rename or remove one.")
        found[key] = inner
    return found


def known(
    path: Path, node: yaml.Node | None, what: str, kind: str, keys: Sequence[str]
) -> dict[str, yaml.Node]:
    """The entries of a mapping that may have only `keys`, in any case. Empty ones are left out."""
    found: dict[str, yaml.Node] = {}
    for written, inner in entries(path, node, what):
        if (key := written.lower()) not in keys:
            raise InputError(f"{place(path, inner)}: {unknown(kind, written, keys)}")
        if key in found:
            raise InputError(f"{place(path, inner)}: {key} is there twice. Merge the two.")
        found[key] = inner
    return {key: inner for key, inner in found.items() if not is_null(inner)}


def dotted(
    path: Path, node: yaml.Node | None, what: str, nodes: set[str]
) -> Iterator[tuple[str, yaml.Node]]:
    """`entries`, with those inside one of `nodes`, or any other mapping, as `NODE.KEY`."""
    for key, value in entries(path, node, what):
        if key.upper() in nodes or isinstance(value, yaml.MappingNode):
            yield from ((f"{key}.{leaf}", inner) for leaf, inner in entries(path, value, key))
        else:
            yield key, value


def items(node: yaml.Node) -> list[yaml.Node]:
    """A list's entries. One value counts as a list of one."""
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def value(node: yaml.Node) -> str | list[str]:
    return [*map(text, node.value)] if isinstance(node, yaml.SequenceNode) else text(node)


def text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError("A value is nested too deeply. Give a single value, or a flat list.")
    return "" if is_null(node) else str(node.value)


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def place(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"
