"""Generating docs/keys.md from the schema. `make reference` writes it out."""

import sys
from itertools import groupby

from cuplot_plugin.base.options import Option
from cuplot_plugin.base.text import format_value
from cuplot_plugin.config.schema import DEFAULTS, KEYS

_TOP = """\
# Config keys

This page is generated from the schema by `make reference`. [Running](running.md) explains config
files and overrides.
"""


def render() -> str:
    """Return the page, which has a table for each node."""
    lines = [_TOP]
    for node, keys in groupby(sorted(KEYS, key=_node), _node):
        lines += [f"## {node or 'Top level'}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{key}` | {_default(key)} | {_meaning(KEYS[key])} |" for key in keys]
        lines.append("")
    return "\n".join(lines)


def _node(key: str) -> str:
    return key.rpartition(".")[0]


def _default(key: str) -> str:
    value = DEFAULTS[key]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return f"`{format_value(value)}`" if value != "" else ""


def _meaning(spec: Option) -> str:
    allowed = ", ".join(f"`{choice}`" for choice in spec.choices) or spec.bounds
    return f"{spec.doc} Allowed: {allowed}." if allowed else spec.doc


if __name__ == "__main__":
    sys.stdout.write(render())
