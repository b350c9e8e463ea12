"""Finding records, and grouping them into tables and rows. Only seeds are ever averaged."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.text import shown
from cuplot_plugin.config.build import changed
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.storage.results import (
    RESULTS,
    error_rate,
    name_of,
    read_results,
    streamed_names,
    telling_code,
)

BUNDLE = "bundle.json"
# A row spans these, or they cannot change a count.
_WITHIN_A_ROW = {"RNG_SEED", "CORRUPTION.TYPE", "TEST.KEEP_SAMPLES", "CUDNN.BENCHMARK"}


@dataclass(frozen=True)
class Run:
    path: Path
    record: dict[str, Any]

    @cached_property
    def errors(self) -> dict[str, float]:
        """In percent, by column. A domain that comes again is numbered."""
        seen: Counter[str] = Counter()
        errors = {}
        for domain in self.record["domains"]:
            name = name_of(domain)
            seen[name] += 1
            errors[name + f" ({seen[name]})" * (seen[name] > 1)] = 100 * error_rate(domain)
        return errors

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {k: v for k, v in self.record["settings"].items() if k not in _WITHIN_A_ROW}

    @property
    def stream(self) -> list[str]:
        """Its domains in order; or none, if a reset makes each a run of its own."""
        if "reset_each_shift" in self.settings["SETTING"]:
            return []
        return streamed_names(self.record["domains"])

    @property
    def has_one_model(self) -> bool:
        """Not so with one domain left out, where each target has a model of the others."""
        domains = self.record["domains"]
        return len(domains) > 1 or bool(domains[0]["severity"]) or "parts" in domains[0]

    def agrees_with(self, other: "Run") -> bool:
        """Whether the two can be averaged, or set side by side, as one method's."""
        mine, theirs = self.record, other.record
        shared = self.errors.keys() & other.errors.keys()
        same_seed = mine["seed"] == theirs["seed"]
        if (shared or self.has_one_model) and mine["model"] != theirs["model"]:
            return False
        hashes = [record["data"]["sha256"] for record in (mine, theirs)]
        if any(hashes[0][name] != hashes[1][name] for name in hashes[0].keys() & hashes[1].keys()):
            return False
        drawn = self.settings["CORRUPTION.NUM_EX"] != -1 or self.settings.get("CORRUPTION.CLASSES")
        if shared and not same_seed and not drawn:
            return mine["data"].get("images_sha256") == theirs["data"].get("images_sha256")
        return not (shared and same_seed)


@dataclass
class Row:
    runs: list[Run]
    label: str = ""

    @property
    def record(self) -> dict[str, Any]:
        return self.runs[0].record

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def seeds(self) -> list[int]:
        return sorted({run.record["seed"] for run in self.runs})

    @cached_property
    def cells(self) -> dict[str, dict[int, float]]:
        """Errors by column, and then by seed."""
        cells: dict[str, dict[int, float]] = defaultdict(dict)
        for run in self.runs:
            for column, error in run.errors.items():
                cells[column][run.record["seed"]] = error
        return dict(cells)


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)

    @cached_property
    def columns(self) -> list[str]:
        runs = [run for row in self.rows for run in row.runs]
        longest_first = sorted(runs, key=lambda run: (-len(run.errors), list(run.errors)))
        return list(dict.fromkeys(column for run in longest_first for column in run.errors))


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """A record that is there twice, as copies are, counts once."""
    runs: dict[str, Run] = {}
    for file in (file for path in paths for file in _record_files(path)):
        run = Run(file, record := read_results(file))
        same = [_row_key(run), *(record[key] for key in ("seed", "domains", "data", "model"))]
        key = json.dumps(same, sort_keys=True)
        if key not in runs or record["settings"].get("TEST.KEEP_SAMPLES"):
            runs[key] = run
    if not runs:
        raise InputError(
            f"There is no {RESULTS} in {', '.join(map(str, paths))}. Give the SAVE_DIR of "
            "finished runs."
        )
    return list(runs.values())


def tables_of(runs: Sequence[Run]) -> list[Table]:
    tables: dict[str, Table] = {}
    rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for run in sorted(runs, key=_order):
        table = tables.setdefault(_title(run), Table(_title(run)))
        alike = rows[table.title, _row_key(run)]
        row = next((row for row in alike if all(map(run.agrees_with, row.runs))), None)
        if row is None:
            alike.append(row := Row([]))
            table.rows.append(row)
        row.runs.append(run)
    for table in tables.values():
        label_rows(table.rows)
    return [tables[title] for title in sorted(tables)]


def _record_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f"There is no {path}. Give the SAVE_DIR of finished runs.")
    if path.is_file():
        yield path
    for folder, inner, files in os.walk(path):
        # A bundle holds copies, which may be of runs that have been repeated since.
        inner[:] = sorted(name for name in inner if not Path(folder, name, BUNDLE).exists())
        if RESULTS in files:
            yield Path(folder, RESULTS)


def _title(run: Run) -> str:
    return ", ".join([run.settings["CORRUPTION.DATASET"], *stream_kinds(run)])


def stream_kinds(run: Run) -> list[str]:
    """What sets its stream apart so far that it gets a table of its own."""
    settings = run.settings
    kinds = [kind for kind in ("gradual", "mixed_domains") if kind in settings["SETTING"]]
    kinds += ["mixed severities"] * settings["CORRUPTION.MIX_SEVERITIES"]
    classes, junk = (settings.get(f"CORRUPTION.{key}", 0) for key in ("CLASSES", "JUNK"))
    kinds += [f"{classes} classes"] * bool(classes) + [f"{100 * junk:g}% junk"] * bool(junk)
    repeats = settings.get("CORRUPTION.REPEATS", 1)
    kinds += [f"each image {repeats} times"] * (repeats > 1)
    kinds += ["source validation"] * (settings["TEST.SPLIT"] == "validation")
    return kinds


def _row_key(run: Run) -> str:
    record = run.record
    facts = [
        record["tuning"],
        record["data"]["origin"],
        record["used_source_data"],
        _note(run),
        telling_code(record),
    ]
    # Without the defaults, so that a record from before a key was added joins a newer one's row.
    return json.dumps([changed(run.settings), run.stream, *facts], sort_keys=True)


def _note(run: Run) -> str:
    return str(run.record["config"].get("DESC", ""))


def _order(run: Run) -> list[Any]:
    """The baselines without learning first, and CUPLOT last; numbers in their own order."""
    method = run.record["method"]
    rank = {"source": 0, "norm_test": 1, "cuplot": 3}.get(method, 2)
    values = [
        (float(value), "") if isinstance(value, int | float) else (0.0, str(value))
        for _, value in sorted(run.settings.items())
    ]
    return [rank, method, values, run.record["seed"], list(run.errors)]


def code_name(row: Row) -> str:
    """Short, and the same for rows that ran the same code of the method's and the user's."""
    code = [telling_code(row.record), row.record["model"].get("code_sha256")]
    return hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:6]


def _paths(row: Row) -> dict[str, str]:
    """All that tells rows apart where only their data or weights differ."""
    config = row.record["config"]
    return {"DATA_DIR": config["DATA_DIR"], "MODEL.CKPT_PATH": config["MODEL"]["CKPT_PATH"]}


def label_rows(rows: Sequence[Row]) -> None:
    """The method, and whatever tells the row from others of that method."""
    for row in rows:
        method = row.record["method"]
        alike = [other for other in rows if other.record["method"] == method]
        words = ["reconstruction"] * (method.removesuffix(SUFFIX) == "program")
        words += [_note(row.runs[0])] if _note(row.runs[0]) else []
        words += [
            f"{key}={shown(value) or 'unset'}"
            for key, value in row.settings.items()
            if not key.startswith("TUNING.")
            and any(o.settings.get(key, DEFAULTS.get(key, value)) != value for o in alike)
        ]
        twins = [other for other in alike if _row_key(other.runs[0]) == _row_key(row.runs[0])]
        words += [
            f"{key}={path}"
            for key, path in _paths(row).items()
            if any(_paths(other)[key] != path for other in twins)
        ]
        if (
            len(
                {
                    code_name(o)
                    for o in alike
                    if o.settings["MODEL.ARCH"] == row.settings["MODEL.ARCH"]
                }
            )
            > 1
        ):
            words.append(f"code {code_name(row)}")
        oracle = " [oracle]" * (row.record["tuning"]["selection"] == "oracle")
        row.label = method + f" ({', '.join(words)})" * bool(words) + oracle
