"""A study's section `tables`: which of its jobs each table has, in order and by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.base.text import shown
from cuplot_plugin.config import yaml_nodes

_KEYS = ("rows", "where", "reference", "domains", "features")
_FILE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,59}")
Point = dict[str, Any]  # a job's `base`, and its value of each of its grid's names and keys
ReadPoint = Callable[[yaml.Node | None], Point]


@dataclass(frozen=True)
class TablePlan:
    name: str
    rows: dict[str, list[int]]  # the numbers of each row's jobs
    reference: str = ""
    domains: bool = True  # whether its LaTeX has a column for each
    features: list[str] | None = None  # the rows whose features are drawn


def read_tables(
    path: Path,
    section: yaml.Node | None,
    points: Sequence[tuple[Point, int]],
    read_point: ReadPoint,
    is_narrowed: bool,
) -> list[TablePlan]:
    """`points` come with their job's number. A row that overrides took away is left out."""
    plans = []
    for name, node in yaml_nodes.unique(path, section, "tables").items():
        if not _FILE_NAME.fullmatch(name):
            raise InputError(
                f"{yaml_nodes.place(path, node)}: the table {name!r} also names its files. Use up "
                "to 60 lower-case letters, digits, - and _."
            )
        parts = yaml_nodes.known(path, node, "a table", "part of a table", _KEYS)
        shared, rows = read_point(parts.get("where")), {}
        for row, choice in yaml_nodes.unique(path, parts.get("rows"), "rows").items():
            word = yaml_nodes.text(choice) if isinstance(choice, yaml.ScalarNode) else None
            wanted = shared | (read_point(choice) if word is None else {})
            rows[row] = _jobs_of(points, wanted, word)
            if not (row and (rows[row] or is_narrowed)):
                raise InputError(
                    f"{yaml_nodes.place(path, choice)}: the row {row!r} is no job of the study. "
                    "Give it a name, and values that its grid has, as in `Tent: {method: tent}`."
                )
        if not rows:
            raise InputError(
                f"{yaml_nodes.place(path, node)}: the table {name} has no rows. List them under "
                "`rows`, as in `Tent: {method: tent}`."
            )
        plans.append(_plan(path, name, rows, parts))
    return plans


def _jobs_of(points: Sequence[tuple[Point, int]], wanted: Point, word: str | None) -> list[int]:
    """Those that have these values, and of them those whose grid sets the fewest other keys.

    A `word` is any value of the grid, or the name of a base.
    """
    fitting = [
        (len(point.keys() - wanted.keys() - {"RNG_SEED"}), job)
        for point, job in points
        if all(key in point and point[key] == value for key, value in wanted.items())
        and (word is None or word in (Path(point["base"]).stem, *map(shown, point.values())))
    ]
    fewest = min(fitting, default=(0, 0))[0]
    return list(dict.fromkeys(job for others, job in fitting if others == fewest))


def _plan(
    path: Path, name: str, rows: dict[str, list[int]], parts: dict[str, yaml.Node]
) -> TablePlan:
    def row_named(node: yaml.Node) -> str:
        if (row := yaml_nodes.text(node)) not in rows:
            raise InputError(f"{yaml_nodes.place(path, node)}: {unknown('row', row, rows)}")
        return row

    domains = yaml_nodes.text(parts["domains"]) if "domains" in parts else True
    return TablePlan(
        name,
        rows,
        row_named(parts["reference"]) if "reference" in parts else "",
        Option(True, "").parse(f"`domains` of the table {name}", domains),
        list(map(row_named, yaml_nodes.items(parts["features"]))) if "features" in parts else None,
    )
