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
from cuplot_plugin.sweep.tables import TablePlan

BUNDLE = "bundle.json"
# A row spans these, or they cannot change a count.
_WITHIN_A_ROW = {"RNG_SEED", "CORRUPTION.TYPE", "TEST.KEEP_SAMPLES", "CUDNN.BENCHMARK"}


@dataclass(frozen=True)
class Run:
    path: Path
    record: dict[str, Any]
    copies: list[Path] = field(default_factory=list)  # the folders of all records that equal it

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

    @cached_property
    def row_key(self) -> str:
        record = self.record
        facts = [record["tuning"], record["data"]["origin"], record["used_source_data"]]
        facts += [_note(self), telling_code(record)]
        # Without the defaults, so that a record from before a key was added joins a newer one.
        return json.dumps([changed(self.settings), self.stream, *facts], sort_keys=True)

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
    details: list[tuple[str, str]] = field(default_factory=list)  # a key, if any, and its value
    name: str = ""  # that a study gives it

    @property
    def is_oracle(self) -> bool:
        return bool(self.record["tuning"]["selection"] == "oracle")

    def labelled(self, name: str, details: Sequence[tuple[str, str]] | None = None) -> str:
        pairs = self.details if details is None else details
        words = [f"{key}={value}" if key else value for key, value in pairs]
        return name + f" ({', '.join(words)})" * bool(words) + " [oracle]" * self.is_oracle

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
    plan: TablePlan | None = None  # if a study chose its rows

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
        same = [run.row_key, *(record[key] for key in ("seed", "domains", "data", "model"))]
        key = json.dumps(same, sort_keys=True)
        run.copies.extend([*(runs[key].copies if key in runs else ()), file.parent])
        if key in runs and not record["settings"].get("TEST.KEEP_SAMPLES"):
            runs[key].copies.append(file.parent)
        else:
            runs[key] = run
    if not runs:
        raise InputError(
            f"There is no {RESULTS} in {', '.join(map(str, paths))}. Give the SAVE_DIR of "
            "finished runs."
        )
    return list(runs.values())


def tables_of(runs: Sequence[Run]) -> list[Table]:
    tables: dict[str, Table] = {}
    rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)  # by key, and by key and model
    for run in sorted(runs, key=_order):
        table = tables.setdefault(_title(run), Table(_title(run)))
        key = table.title, run.row_key
        with_model = *key, json.dumps(run.record["model"], sort_keys=True)
        alike = rows[with_model if run.has_one_model else key]
        row = next((row for row in alike if all(map(run.agrees_with, row.runs))), None)
        if row is None:
            row = Row([])
            for listed in (rows[key], rows[with_model], table.rows):
                listed.append(row)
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
    by_method: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_method[row.record["method"]].append(row)
    for method, alike in by_method.items():
        varying = varying_keys(alike)
        paths: dict[tuple[str, str], set[str]] = defaultdict(set)  # of rows that are else twins
        codes: dict[str, set[str]] = defaultdict(set)
        for row in alike:
            codes[row.settings["MODEL.ARCH"]].add(code_name(row))
            for key, path in _paths(row).items():
                paths[row.runs[0].row_key, key].add(path)
        for row in alike:
            run, own = row.runs[0], row.settings
            words = ["reconstruction"] * (method.removesuffix(SUFFIX) == "program")
            words += [_note(run)] if _note(run) else []
            named = {k: shown(v) or "unset" for k, v in own.items() if k in varying}
            named |= {k: v for k, v in _paths(row).items() if len(paths[run.row_key, k]) > 1}
            row.details = [("", word) for word in words]
            row.details += [(k, v) for k, v in named.items() if not k.startswith("TUNING.")]
            row.details += [("", f"code {code_name(row)}")] * (len(codes[own["MODEL.ARCH"]]) > 1)
            row.label = row.labelled(method)


def varying_keys(rows: Sequence[Row]) -> set[str]:
    """A record from before a key was added counts as having its default."""
    values: dict[str, set[Any]] = defaultdict(set)
    for row in rows:
        for key, value in (DEFAULTS | row.settings).items():
            values[key].add(tuple(value) if isinstance(value, list) else value)
    return {key for key, seen in values.items() if len(seen) > 1}
