"""The table of what each row costs: time, memory, trainable parameters and passes."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.report.summary import Number, SummaryTable

Record = dict[str, Any]


def count_images(record: Record) -> int:
    """Return the stream's length. An old record gives only the images that were scored."""
    return int(record.get("images") or sum(domain["samples"] for domain in record["domains"]))


def _per_image(field: str, scale: float = 1) -> Callable[[Record], float | None]:
    return lambda r: scale * r[field] / count_images(r) if field in r else None


_COSTS: dict[str, tuple[Callable[[Record], float | None], int]] = {
    "Time, ms": (_per_image("seconds", 1000), 2),
    "Memory, MB": (lambda record: record.get("peak_memory_bytes", 0) / 1e6 or None, 0),
    "Trainable": (lambda record: record.get("trainable_parameters"), 0),
    "Forward": (_per_image("forward_passes"), 1),
    "Backward": (_per_image("backward_passes"), 1),
}


def cost_table(table: Table, name: str) -> SummaryTable:
    devices = {
        "{name} (threads: {threads})".format(**run.record["device"])
        for row in table.rows
        for run in row.runs
    }
    notes = [
        "Time and passes are for one image, and memory is the peak. On a CPU, that is the whole "
        "process's.",
        printable(f"Recorded on: {'; '.join(sorted(devices))}."),
    ]
    metric = table.rows[0].metric
    columns = [metric.label[0].upper() + metric.label[1:], *_COSTS]
    numbers = [
        [mean_of(row, with_deviation=False), *(_cost(row, *cost) for cost in _COSTS.values())]
        for row in table.rows
    ]
    title = printable(f"Cost: {table.title}")
    return SummaryTable(name, title, "Means over seeds.", table.rows, columns, numbers, notes)


def mean_of(row: Row, with_deviation: bool = True) -> Number | None:
    if not row.cells:
        return None
    mean, deviation, _ = row_mean(row)
    return Number(
        row.metric.shown(mean), row.metric.decimals, deviation if with_deviation else None
    )


def _cost(row: Row, measure: Callable[[Record], float | None], decimals: int) -> Number | None:
    values = [value for run in row.runs if (value := measure(run.record)) is not None]
    return Number(fmean(values), decimals) if values else None
