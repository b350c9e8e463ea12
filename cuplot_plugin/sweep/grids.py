"""A study's grids: reading them, and expanding them into jobs."""

import re
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.text import format_value
from cuplot_plugin.config.load import dotted_pairs, merge, parse_setting, read_file, resolve
from cuplot_plugin.config.own_keys import DATA_SET, METHOD
from cuplot_plugin.config.yaml_files import Value, as_list, as_text, errors_at
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.sweep.jobs import Job

PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")  # A study's `base` may hold these.
# Both of these go by config key, in upper case, or by placeholder, in lower case.
Grid = dict[str, list[Any]]
Point = dict[str, Any]  # This has a job's value on each axis of its grid, and its `base`.


def read_grid(mapping: Value, what: str, placeholders: Collection[str], varies: bool) -> Grid:
    """Return each key's values. Unless the grid `varies`, a list is one value of its key."""
    grid: Grid = {}
    for written, value in dotted_pairs(mapping, what):
        key = str(written) if written in placeholders else written.upper()
        items = as_list(value) if varies or key in placeholders else [value]
        if varies and key == "RNG_SEED" and isinstance(value, str):
            items = [*value.split(",")]
        with errors_at(written):
            if key in grid:
                raise InputError(f"{key} is set twice. Remove one.")
            if not items:
                raise InputError(f"{written} has no values. Give at least one.")
            if key in placeholders:
                grid[key] = [as_text(item) for item in items]
            else:
                grid[key] = [parse_setting(written, item)[1] for item in items]
    return grid


def read_point(mapping: Value, what: str, placeholders: Collection[str] = ()) -> Point:
    """Return a mapping that gives one value for each key."""
    grid = read_grid(mapping, what, placeholders, varies=False)
    return {key: values[0] for key, values in grid.items()}


def beside(study: Path, name: str) -> Path:
    """Return a path that a study names, which is looked for beside the study's file first."""
    return study.parent / name if (study.parent / name).exists() else user_path(name)


def expand_grids(
    study: Path, bases: list[str], grids: list[Grid], fixed: Point, overrides: Point
) -> Iterator[tuple[Point, Job]]:
    """Yield each point's job. Its base is overridden by `fixed`, the point and `overrides`."""
    files: dict[str, dict[str, Any]] = {}
    drafts = []
    for grid, base in product(grids, bases):
        if missing := set(PLACEHOLDER.findall(base)) - grid.keys():
            raise InputError(
                f"The base of {study} has {{{min(missing)}}}. Give its values in each grid."
            )
        for combination in product(*grid.values()):
            point = dict(zip(grid, combination, strict=True))
            file = _fill_placeholders(base, point)
            if file not in files:
                files[file] = read_file(beside(study, file))
            keys = {key: value for key, value in point.items() if key.isupper()}
            drafts.append(
                (grid, point | {"base": file}, merge(files[file], fixed, keys, overrides))
            )

    # A key of one job's method or data set is no mistake in the jobs of the others.
    owners = {(values.get(METHOD), values.get(DATA_SET)): values for _, _, values in drafts}
    for grid, point, unresolved in drafts:
        values = resolve(unresolved, owners.values())
        settings = {key: values[key] for key in grid if key in values}
        hidden = set(overrides)
        if len(grid.get("MODEL.CKPT_PATH", ())) < 2:
            hidden.add("MODEL.CKPT_PATH")
        words = [
            f"{key}={format_value(value)}" for key, value in settings.items() if key not in hidden
        ]
        job = Job(" ".join([point["base"].removesuffix(".yaml"), *words]), values)
        if "CORRUPTION.TYPE" not in overrides:
            _refuse_a_split_stream(study, job, grid.get("CORRUPTION.TYPE", []))
        yield {key: value for key, value in point.items() if key.islower()} | settings, job


def _fill_placeholders(base: str, point: Point) -> str:
    return PLACEHOLDER.sub(lambda match: point[match[1]], base)


def _refuse_a_split_stream(study: Path, job: Job, streams: list[list[str]]) -> None:
    if len(streams) < 2 or any(len(stream) != 1 for stream in streams):
        return
    cfg = job.cfg
    if "reset_each_shift" not in cfg.SETTING and data_set_class(cfg.CORRUPTION.DATASET).graded:
        raise InputError(
            f"The grid of {study} makes a job of each corruption, but a {cfg.SETTING} stream "
            "carries its state from one to the next. Move CORRUPTION.TYPE to `set`, or use "
            "SETTING reset_each_shift."
        )
