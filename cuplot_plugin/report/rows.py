"""Finding records, and grouping them into tables and rows. Only seeds are ever averaged."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.text import format_value, short_hash
from cuplot_plugin.config.build import changed
from cuplot_plugin.config.extra_layers import with_extra_layers
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.experiment.scores import Predictions, select
from cuplot_plugin.experiment.table_metric import ERROR, Metric
from cuplot_plugin.storage import results
from cuplot_plugin.storage.results import (
    PREDICTIONS,
    RESULTS,
    TRACE,
    distinguishing_code,
    model_identity,
    read_results,
)
from cuplot_plugin.storage.versions import read_versioned
from cuplot_plugin.sweep.tables import TablePlan

BUNDLE = "bundle.json"
NON_LEARNING = ("source", "norm_test")  # These methods make no update.
# The runs of one row may differ in these keys: a row spans them, or they change no prediction.
_WITHIN_A_ROW = {"RNG_SEED", "CORRUPTION.TYPE", "TEST.KEEP_SAMPLES", "CUDNN.BENCHMARK"}
_WITHIN_A_ROW |= {"TEST.SAVE_LOGITS", "TEST.FORGETTING"}


@dataclass(frozen=True)
class Run:
    """The record of one finished run."""

    path: Path
    record: dict[str, Any]
    folders: list[Path] = field(default_factory=list)  # Its own folder, and those of its copies.

    @cached_property
    def errors(self) -> dict[str, float]:
        """Return the error in percent for each column. A domain that comes again is numbered."""
        visits: Counter[str] = Counter()
        errors = {}
        for domain in self.record["domains"]:
            name = results.name_of(domain)
            visits[name] += 1
            column = name if visits[name] == 1 else f"{name} ({visits[name]})"
            errors[column] = 100 * results.error_rate(domain)
        return errors

    def values(self, metric: Metric) -> dict[str, float]:
        """Return the metric for each column that the run has it for."""
        if metric.is_error:
            return self.errors
        values = [domain.get(metric.name) for domain in self.record.get("domain_metrics", ())]
        if metric.function:
            arrays = self.read_predictions()
            domains = range(len(self.errors) if arrays else 0)
            values = [metric.compute(select(arrays, domain)) for domain in domains]
        pairs = zip(self.errors, values, strict=False)
        return {column: value for column, value in pairs if value is not None}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Return the settings that all the runs of a row share."""
        settings = {k: v for k, v in self.record["settings"].items() if k not in _WITHIN_A_ROW}
        if not settings.get("LAYERS.EARLY_LR"):
            # This key then has no effect, and its default differs between releases.
            settings.pop("LAYERS.EARLY_PATCHES", None)
        return settings

    @cached_property
    def row_key(self) -> str:
        """Return a text that is equal for runs that may share a row."""
        record = self.record
        facts = [record["tuning"], record["data"]["origin"], record["used_source_data"]]
        facts += [self.description, distinguishing_code(record)]
        # Defaults are left out, so that a record from before a key was added joins a newer one.
        return json.dumps([changed(self.settings), self.stream, *facts], sort_keys=True)

    @property
    def description(self) -> str:
        return str(self.record["config"].get("DESC", ""))

    @property
    def stream(self) -> list[str]:
        """Return the domains in order, or none if resets make their order irrelevant."""
        if "reset_each_shift" in self.settings["SETTING"]:
            return []
        return results.streamed_names(self.record["domains"])

    @property
    def has_one_model(self) -> bool:
        """Return whether one model serves the whole row, unlike in leave-one-domain-out."""
        domains = self.record["domains"]
        return len(domains) > 1 or bool(domains[0]["severity"]) or "parts" in domains[0]

    def read_trace(self) -> dict[str, Any]:
        """Return the arrays of the run's trace, or none if its record came without one."""
        path = self.path.with_name(TRACE)
        remedy = "Remove it to go without its plots, or repeat its run with --rerun."
        return read_versioned(path, remedy, load=_load_arrays) if path.exists() else {}

    def read_predictions(self) -> Predictions:
        """Return the run's outputs for each sample, or none if its record came without them."""
        path = self.path.with_name(PREDICTIONS)
        if not ("metrics" in self.record and path.exists()):
            return {}
        remedy = "Remove it to go without its figures, or repeat its run with --rerun."
        arrays = read_versioned(path, remedy, load=_load_arrays)
        return {name: values for name, values in arrays.items() if name != "format_version"}

    def can_share_row(self, other: "Run") -> bool:
        """Return whether two runs with one `row_key` also had the same weights and data."""
        mine, theirs = self.record, other.record
        shared_columns = self.errors.keys() & other.errors.keys()
        if (shared_columns or self.has_one_model) and model_identity(mine) != model_identity(
            theirs
        ):
            return False
        if not hashes_agree(mine["data"]["sha256"], theirs["data"]["sha256"]):
            return False
        if not shared_columns:
            return True
        if mine["seed"] == theirs["seed"]:
            return False  # A cell holds one value for each seed.
        if self.settings["CORRUPTION.NUM_EX"] != -1 or self.settings.get("CORRUPTION.CLASSES"):
            return True  # Each seed draws other images.
        return mine["data"].get("images_sha256") == theirs["data"].get("images_sha256")


@dataclass
class Row:
    """Runs that differ only in their seed, or in which of the table's domains they cover."""

    runs: list[Run]
    label: str = ""
    # What tells it from its method's other rows, as (config key or "", value).
    details: list[tuple[str, str]] = field(default_factory=list)
    name: str = ""  # A study's table may give it one.
    metric: Metric = ERROR

    @property
    def record(self) -> dict[str, Any]:
        return self.runs[0].record

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def method(self) -> str:
        return str(self.record["method"])

    @property
    def is_oracle(self) -> bool:
        return bool(self.record["tuning"]["selection"] == "oracle")

    @property
    def seeds(self) -> list[int]:
        return sorted({run.record["seed"] for run in self.runs})

    @cached_property
    def cells(self) -> dict[str, dict[int, float]]:
        """Return the metric by column, and then by seed."""
        cells: dict[str, dict[int, float]] = defaultdict(dict)
        for run in self.runs:
            for column, error in run.values(self.metric).items():
                cells[column][run.record["seed"]] = error
        return dict(cells)

    def format_label(self, name: str, details: Sequence[tuple[str, str]]) -> str:
        """Return a label such as `tent + filter (OPTIM.LR=0.1) [oracle]`.

        Every label is made here, so that none can leave out extra layers or oracle tuning.
        """
        label = with_extra_layers(name, self.settings)
        if details:
            words = [f"{key}={value}" if key else value for key, value in details]
            label += f" ({', '.join(words)})"
        if self.is_oracle:
            label += " [oracle]"
        return label


@dataclass
class Table:
    """The rows of one data set on one kind of stream."""

    title: str
    rows: list[Row] = field(default_factory=list)
    plan: TablePlan | None = None  # This is set if a study chose the rows.

    file_name: str = ""

    def __post_init__(self) -> None:
        self.file_name = self.file_name or self.title

    def with_metric(self, metric: Metric) -> "Table":
        return replace(self, rows=[replace(row, metric=metric) for row in self.rows])

    @cached_property
    def columns(self) -> list[str]:
        runs = [run for row in self.rows for run in row.runs]
        longest_first = sorted(runs, key=lambda run: (-len(run.errors), list(run.errors)))
        return list(dict.fromkeys(column for run in longest_first for column in run.errors))


def _load_arrays(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        return dict(arrays)


def hashes_agree(first: dict[Any, str], second: dict[Any, str]) -> bool:
    """Return whether two sets of hashes are equal wherever both have one."""
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Read all the records under `paths`. Copies of one record count once."""
    copies: dict[str, list[Run]] = defaultdict(list)
    for path in paths:
        for file in _find_record_files(path):
            run = Run(file, read_results(file))
            facts = [run.record[key] for key in ("seed", "domains", "data")]
            facts.append(model_identity(run.record))
            copies[json.dumps([run.row_key, *facts], sort_keys=True)].append(run)
    if not copies:
        raise InputError(
            f"There is no {RESULTS} in {', '.join(map(str, paths))}. Give the SAVE_DIR of "
            "finished runs."
        )
    runs = []
    for equal in copies.values():
        kept = max(equal, key=_richness)
        kept.folders.extend(run.path.parent for run in equal)
        runs.append(kept)
    return runs


def _richness(run: Run) -> tuple[int, bool, bool]:
    """Rank copies of one result by how much else they have measured."""
    settings = run.record["settings"]
    extras = bool(settings.get("TEST.KEEP_SAMPLES")), bool(settings.get("TEST.SAVE_LOGITS"))
    return len(run.record.get("metrics", ())), *extras


def _find_record_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f"There is no {path}. Give the SAVE_DIR of finished runs.")
    if path.is_file():
        yield path
    for folder, subfolders, files in os.walk(path):
        # Bundles are skipped, because their runs may have been repeated since they were copied.
        subfolders[:] = sorted(sub for sub in subfolders if not Path(folder, sub, BUNDLE).exists())
        if RESULTS in files:
            yield Path(folder, RESULTS)


def tables_of(runs: Sequence[Run]) -> list[Table]:
    """Group runs into labelled rows, and the rows into tables."""
    tables: dict[str, Table] = {}
    # This index spares comparing each run with every row.
    candidates: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for run in sorted(runs, key=_sort_key):
        title = ", ".join([run.settings["CORRUPTION.DATASET"], *stream_kinds(run)])
        table = tables.setdefault(title, Table(title))
        any_model = (title, run.row_key)
        this_model = (*any_model, json.dumps(model_identity(run.record), sort_keys=True))
        for row in candidates[this_model if run.has_one_model else any_model]:
            if all(run.can_share_row(other) for other in row.runs):
                row.runs.append(run)
                break
        else:
            row = Row([run])
            table.rows.append(row)
            candidates[any_model].append(row)
            candidates[this_model].append(row)
    for table in tables.values():
        label_rows(table.rows)
    return [tables[title] for title in sorted(tables)]


def stream_kinds(run: Run) -> list[str]:
    """Return the properties of a run's stream that give it a table of its own."""
    settings = run.settings
    kinds = [kind for kind in ("gradual", "mixed_domains") if kind in settings["SETTING"]]
    if settings["CORRUPTION.MIX_SEVERITIES"]:
        kinds.append("mixed severities")
    if classes := settings.get("CORRUPTION.CLASSES"):
        kinds.append(f"{classes} classes")
    if (ratio := settings.get("CORRUPTION.IMBALANCE", 1)) > 1:
        kinds.append(f"imbalance {ratio:g}")
    if share := settings.get("CORRUPTION.JUNK"):
        kinds.append(f"{100 * share:g}% junk")
    if (repeats := settings.get("CORRUPTION.REPEATS", 1)) > 1:
        kinds.append(f"each image {repeats} times")
    if settings["TEST.SPLIT"] == "validation":
        kinds.append("source validation")
    return kinds


def _sort_key(run: Run) -> list[Any]:
    """Put the methods that do not learn first and CUPLOT last, and sort numbers by value."""
    method = run.record["method"]
    rank = {"source": 0, "norm_test": 1, "cuplot": 3}.get(method, 2)
    values = [
        (float(value), "") if isinstance(value, int | float) else (0.0, str(value))
        for _, value in sorted(run.settings.items())
    ]
    return [rank, method, values, run.record["seed"], list(run.errors)]


def label_rows(rows: Sequence[Row]) -> None:
    """Label each row with its method, and with whatever tells it from that method's other rows."""
    for method in {row.method for row in rows}:
        _label_rows_of_one_method([row for row in rows if row.method == method])


def _label_rows_of_one_method(rows: Sequence[Row]) -> None:
    varying = {key for key in varying_keys(rows) if not key.startswith("TUNING.")}
    paths: dict[tuple[str, str], set[str]] = defaultdict(set)  # by `row_key` and config key
    code_hashes: dict[str, set[str]] = defaultdict(set)  # by architecture
    for row in rows:
        code_hashes[row.settings["MODEL.ARCH"]].add(_code_hash(row))
        for key, path in _input_paths(row).items():
            paths[row.runs[0].row_key, key].add(path)
    for row in rows:
        run, details = row.runs[0], []
        if row.method.removesuffix(SUFFIX) == "program":
            details.append(("", "reconstruction"))
        if run.description:
            details.append(("", run.description))
        details += [
            (k, format_value(v) or "unset") for k, v in row.settings.items() if k in varying
        ]
        details += [(k, v) for k, v in _input_paths(row).items() if len(paths[run.row_key, k]) > 1]
        if len(code_hashes[row.settings["MODEL.ARCH"]]) > 1:
            details.append(("", f"code {_code_hash(row)}"))
        row.details = details
        row.label = row.format_label(row.method, details)


def _code_hash(row: Row) -> str:
    """Return a short hash of the method's revision and of the user's code."""
    return short_hash(
        [distinguishing_code(row.record), model_identity(row.record).get("code_sha256")], 6
    )


def _input_paths(row: Row) -> dict[str, str]:
    """Return the paths that can tell rows apart when only their data or weights differ."""
    config = row.record["config"]
    return {"DATA_DIR": config["DATA_DIR"], "MODEL.CKPT_PATH": config["MODEL"]["CKPT_PATH"]}


def varying_keys(rows: Sequence[Row]) -> set[str]:
    """Return the keys whose values differ between rows. An absent key counts as its default."""
    values: dict[str, set[Any]] = defaultdict(set)
    for row in rows:
        for key, value in (DEFAULTS | row.settings).items():
            values[key].add(tuple(value) if isinstance(value, list) else value)
    return {key for key, seen in values.items() if len(seen) > 1}
