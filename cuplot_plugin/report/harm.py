"""Compare each run with the unadapted model on the same images, across all of a report's tables.

A method gets one heat map, with a row for each kind of stream and a column for each model and set
of domains. Where classes may be uneven, each cell also compares the recall of every class.
"""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from cuplot_plugin.base.text import csv_cell, printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.report.rows import Row, Run, Table, label_rows
from cuplot_plugin.report.streams import (
    STREAM_KEYS,
    describe_domains,
    describe_stream,
    domains_of,
    method_key,
    without_inputs,
)
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.storage.results import distinguishing_code, model_identity

HARM = 1.0  # A rise in error of more points than this counts as harm.
STRONGEST = 10  # A change of this many points gets the strongest colour.
HARM_FILES = ("harm.csv", "recall.csv")
_EVEN_DATA_SETS = ("cifar10_c", "cifar100_c", "cifar10_m35", "digits_c")

Column = tuple[str, str]  # This is a model, and the domains that it was tested on.
_Pair = tuple[Run, Run]  # This is the unadapted run, and the method's run on the same images.


@dataclass(frozen=True)
class Recall:
    """The percentage of one class's images that were classified correctly."""

    name: str
    images: int
    unadapted: float
    adapted: float

    @property
    def change(self) -> float:
        return self.adapted - self.unadapted


@dataclass(frozen=True)
class Cell:
    """The errors of one model on one stream, in percent and averaged over seeds."""

    unadapted: float
    adapted: float
    recalls: list[Recall]  # This is empty for even classes, and for over 100 of them.

    @property
    def change(self) -> float:
        return self.adapted - self.unadapted

    @property
    def is_harm(self) -> bool:
        return self.change > HARM

    @property
    def colour(self) -> str:
        """Return blue for gain and orange for harm, which colour-blind readers can tell apart."""
        hue = 25 if self.change > 0 else 210
        strength = min(abs(self.change) / STRONGEST, 1) ** 0.5
        return f"hsl({hue}, 80%, {100 - 35 * strength:.0f}%)"


@dataclass(frozen=True)
class HarmMap:
    """The cells of one method with one set of options, by stream and column."""

    method: str
    cells: dict[tuple[str, Column], Cell]

    @property
    def streams(self) -> list[str]:
        streams = {stream for stream, _ in self.cells}
        return sorted(streams, key=lambda name: (not name.startswith("shuffled"), name))

    @property
    def columns(self) -> list[Column]:
        return sorted({column for _, column in self.cells})

    @property
    def verdict(self) -> str:
        """Return a summary that names the worst cell, and the class that loses most images."""
        (stream, column), worst = max(self.cells.items(), key=lambda item: item[1].change)
        harmed = sum(cell.is_harm for cell in self.cells.values())
        text = (
            f"{self.method} is over {HARM:g} point worse than the unadapted model in {harmed} of "
            f"{len(self.cells)} cells. Its worst is {worst.change:+.1f}: {', '.join(column)}, "
            f"{stream}."
        )
        # Losses are ranked in images, since a class of two images can lose 50 points by chance.
        losses = [
            (recall.change * recall.images, place, recall)
            for place, cell in self.cells.items()
            for recall in cell.recalls
            if recall.change < 0
        ]
        if losses:
            _, (stream, column), recall = min(losses, key=lambda loss: loss[0])
            text += (
                f" The recall of {recall.name} falls from {recall.unadapted:.1f}% to "
                f"{recall.adapted:.1f}% of {recall.images} images: {', '.join(column)}, {stream}."
            )
        return text


def harm_maps(tables: Sequence[Table]) -> list[HarmMap]:
    """Return a map for each method that has an unadapted run beside it in more than one cell."""
    runs = [run for table in tables for row in table.rows for run in row.runs]
    unadapted: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.record["method"] == "source" and not run.settings.get("TEST.FLIP_AVERAGE"):
            unadapted[_inputs_key(run)].append(run)

    by_method: dict[str, list[_Pair]] = defaultdict(list)
    for run in runs:
        candidates = unadapted.get(_inputs_key(run))
        if run.record["method"] == "source" or not candidates:
            continue
        precision = run.settings["MIXED_PRECISION"]
        same_precision = [one for one in candidates if one.settings["MIXED_PRECISION"] == precision]
        by_method[method_key(run)].append(((same_precision or candidates)[0], run))

    rows = [Row([without_inputs(pairs[0][1])]) for pairs in by_method.values()]
    label_rows(rows)
    maps = [
        HarmMap(printable(row.label), _make_cells(pairs))
        for row, pairs in zip(rows, by_method.values(), strict=True)
    ]
    return [harm for harm in maps if len(harm.cells) > 1]


def write_harm_tables(folder: Path, maps: Sequence[HarmMap]) -> None:
    """Write harm.csv with a line for each cell, and recall.csv with one for each class in it."""
    place = ["method", "model", "domains", "stream"]
    errors: list[list[object]] = [[*place, "unadapted_error", "error", "change"]]
    recalls: list[list[object]] = [[*place, "class", "images", "unadapted_recall", "recall"]]
    for harm in maps:
        for (stream, column), cell in harm.cells.items():
            names = [harm.method, *column, stream]
            errors.append([*names, cell.unadapted, cell.adapted, cell.change])
            recalls += [[*names, r.name, r.images, r.unadapted, r.adapted] for r in cell.recalls]
    write_text(folder / "harm.csv", _to_csv(errors))
    write_text(folder / "recall.csv", _to_csv(recalls))


def _to_csv(lines: Iterable[list[object]]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(map(csv_cell, line) for line in lines)
    return out.getvalue()


def _make_cells(pairs: list[_Pair]) -> dict[tuple[str, Column], Cell]:
    """Average the seeds. Runs that differ in anything else get numbered columns."""
    data_sets = {run.settings["CORRUPTION.DATASET"] for _, run in pairs}
    places: dict[tuple[str, str, str], dict[str, list[_Pair]]] = defaultdict(dict)
    for source, run in pairs:
        domains = describe_domains(run)
        if len(data_sets) > 1:
            domains = f"{run.settings['CORRUPTION.DATASET']}: {domains}"
        place = (
            ", ".join(describe_stream(run)),
            printable(run.settings["MODEL.ARCH"]),
            printable(domains),
        )
        facts = [
            run.settings,
            domains_of(run),
            model_identity(run.record),
            run.record["data"]["sha256"],
        ]
        places[place].setdefault(json.dumps(facts, sort_keys=True), []).append((source, run))

    cells = {}
    for (stream, model, domains), variants in places.items():
        for number, seeds in enumerate(variants.values(), start=1):
            column = model, domains if number == 1 else f"{domains} ({number})"
            cells[stream, column] = Cell(
                fmean(source.record["mean_error"] for source, _ in seeds),
                fmean(run.record["mean_error"] for _, run in seeds),
                _compare_recalls(seeds),
            )
    return cells


def _compare_recalls(seeds: list[_Pair]) -> list[Recall]:
    """Return the recall of each class that occurs, over all of a cell's domains and seeds."""
    sources, runs = zip(*seeds, strict=True)
    has_counts = all("class_samples" in run.record["domains"][0] for run in (*sources, *runs))
    settings = runs[0].settings
    is_even = settings["CORRUPTION.DATASET"] in _EVEN_DATA_SETS
    if not has_counts or (is_even and settings.get("CORRUPTION.IMBALANCE", 1) == 1):
        return []
    names = dict(enumerate(runs[0].record.get("class_names", ())))
    unadapted_errors = _sum_by_class(sources, "class_errors")
    errors = _sum_by_class(runs, "class_errors")
    return [
        Recall(
            printable(names.get(label, f"class {label}")),
            images,
            100 * (images - unadapted_errors[label]) / images,
            100 * (images - errors[label]) / images,
        )
        for label, images in _sum_by_class(runs, "class_samples").items()
        if images
    ]


def _sum_by_class(runs: Iterable[Run], field: str) -> Counter[int]:
    totals: Counter[int] = Counter()
    for run in runs:
        for domain in run.record["domains"]:
            totals.update(dict(enumerate(domain[field])))
    return totals


def _inputs_key(run: Run) -> str:
    """Return all that the unadapted model's error depends on, which excludes the batch size."""
    stream = {k: v for k, v in changed(run.settings).items() if k.startswith(STREAM_KEYS)}
    record, code = run.record, distinguishing_code(run.record)
    facts = [stream, domains_of(run), record["seed"], model_identity(record), record["data"]]
    return json.dumps([*facts, code.get("model"), code.get("data")], sort_keys=True)
