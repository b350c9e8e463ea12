"""A study's section `tables`, which says which jobs each table has, in order and by name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.base.text import format_value
from cuplot_plugin.config.load import resolve
from cuplot_plugin.config.yaml_files import Value, as_dict, as_list, as_text, errors_at
from cuplot_plugin.experiment.table_metric import Metric, metric_named
from cuplot_plugin.sweep.grids import Point, read_point
from cuplot_plugin.sweep.jobs import Job

_PARTS = ("rows", "where", "reference", "domains", "features", "metric", "columns")
_COLUMNS = Option("domains", "", choices=("domains", "cost", "settings"))
_OF_A_SETTING: tuple[str, ...] = (
    "SETTING",
    "CORRUPTION.",
    "MODEL.ARCH",
    "MODEL.CKPT_PATH",
    "TEST.DELTA_DIRICHLET",
)
_OF_A_SETTING += ("TEST.BATCH_SIZE", "TEST.BUDGET")
_HINT = "as in `Tent: {method: tent}`."


@dataclass(frozen=True)
class TablePlan:
    """A table that a study asks for."""

    name: str
    rows: dict[str, list[int]]  # Each row's name maps to the indices of its jobs in the study.
    reference: str
    domains: bool  # Whether its LaTeX has a column for each domain.
    features: list[str] | None  # The features of these rows are drawn.
    metric: Metric | None  # By default it is the report's.
    columns: str


def read_table(
    name: str,
    mapping: Value,
    jobs: Sequence[Job],
    points: Sequence[tuple[Point, int]],
    placeholders: Collection[str],
    allow_empty_rows: bool,
) -> TablePlan:
    """Read one table. `points` has every point of the study's grids, with its job's index."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        raise InputError(
            f"the table {name!r} also names its files. Use up to 60 lower-case letters, digits, "
            "- and _."
        )
    parts = as_dict(mapping, "a table", _PARTS)
    names = {*placeholders, "base"}
    shared = read_point(parts.get("where", ""), "where", names)
    columns = _COLUMNS.parse(f"`columns` of the table {name}", parts.get("columns", "domains"))
    metric = metric_named(as_text(parts["metric"])) if "metric" in parts else None
    free = ("RNG_SEED", *(_OF_A_SETTING if columns == "settings" else ()))
    rows = {}
    for row, choice in as_dict(parts.get("rows", ""), "rows").items():
        with errors_at(row):
            if isinstance(choice, str):
                candidates = [(point, job) for point, job in points if _has_word(point, choice)]
                rows[row] = _match_jobs(shared, candidates, jobs, free)
            else:
                rows[row] = _match_jobs(
                    shared | read_point(choice, "a row", names), points, jobs, free
                )
            if not row or not (rows[row] or allow_empty_rows):
                raise InputError(
                    f"the row {row!r} is no job of the study. Give it a name, and values that its "
                    f"grid has, {_HINT}"
                )
    if not rows:
        raise InputError(f"the table {name} has no rows. List them under `rows`, {_HINT}")

    def known_row(value: Value) -> str:
        if (row := as_text(value)) not in rows:
            raise unknown("row", row, rows)
        return row

    reference = known_row(parts["reference"]) if "reference" in parts else ""
    domains = Option(True, "").parse(f"`domains` of the table {name}", parts.get("domains", True))
    features = [*map(known_row, as_list(parts["features"]))] if "features" in parts else None
    for row in features or ():
        if not all(jobs[index].cfg.TEST.KEEP_SAMPLES for index in rows[row]):
            raise InputError(
                f"the table asks for the features of {row!r}, whose runs keep none. Add "
                "TEST.KEEP_SAMPLES: 500 to `set`."
            )
    return TablePlan(name, rows, reference, domains, features, metric, columns)


def _has_word(point: Point, word: str) -> bool:
    """Return whether `word` is one of the point's values, or the name of its base."""
    return word in (Path(point["base"]).stem, *map(format_value, point.values()))


def _match_jobs(
    wanted: Point, points: Sequence[tuple[Point, int]], jobs: Sequence[Job], free: tuple[str, ...]
) -> list[int]:
    """Of the jobs with the wanted values, return those whose grid sets the fewest other keys.

    Keys that start with any of `free` do not count.
    """
    matches = []
    for point, index in points:
        if wanted.keys() <= point.keys():
            parsed = resolve(jobs[index].values | wanted)  # The job's method may declare a key.
            if all(point[key] == parsed[key] for key in wanted):
                others = sum(not key.startswith(free) for key in point.keys() - wanted.keys())
                matches.append((others, index))
    fewest = min((other_keys for other_keys, _ in matches), default=0)
    return list(dict.fromkeys(index for other_keys, index in matches if other_keys == fewest))
