"""A sheet's figures of its errors. Each is left out where the records have nothing for it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.canvas import Plot, add_legend, new_axes
from cuplot_plugin.report.names import short_columns, short_labels
from cuplot_plugin.report.rows import Row, varying_keys
from cuplot_plugin.report.sheet import Sheet
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.report.traces import read_trace

_MOST_POINTS = 45  # along the stream
_MOST_CURVES = 20
_MOST_TICKS = 19


@dataclass(frozen=True)
class _Series:
    row: Row
    name: str
    style: dict[str, Any]
    traces: list[dict[str, Any]]  # of its runs that have one, in the order of `runs`
    columns: list[list[str]]  # each trace's domains


def plots_of(sheet: Sheet) -> Iterator[Plot]:
    rows, series = sheet.table.rows, []
    best = sorted(range(len(rows)), key=lambda at: row_mean(rows[at]).mean)[:_MOST_CURVES]
    drawn = [rows[at] for at in sorted(best)]
    for at, (row, name) in enumerate(zip(drawn, short_labels(drawn), strict=True)):
        traced = [(list(run.errors), trace) for run in row.runs if (trace := read_trace(run))]
        traces, columns = [t for _, t in traced], [c for c, _ in traced]
        series.append(_Series(row, printable(name), _style(at), traces, columns))
    which = f" The best {len(drawn)} of {len(rows)} rows." * (len(drawn) < len(rows))
    yield from _along_the_stream(sheet, series, which)
    yield _against_time(sheet, series, which)
    yield from _sensitivity(sheet)
    yield from _by_stage(series, which)


def _style(at: int) -> dict[str, Any]:
    """Markers tell curves apart in print without colour."""
    return {"color": f"C{at % 10}", "marker": "os^vDP*X<>h"[at % 11]}


def _measure(sheet: Sheet) -> str:
    return f"{'accuracy' if sheet.accuracy else 'error'}, %"


def _along_the_stream(sheet: Sheet, series: list[_Series], which: str) -> Iterator[Plot]:
    columns = sheet.table.columns
    bins, places_of = max(1, _MOST_POINTS // len(columns)), {c: at for at, c in enumerate(columns)}
    (figure, axes), entries = new_axes("", _measure(sheet)), []
    for one in filter(lambda one: one.traces, series):
        counts = np.zeros((2, len(columns), bins))  # samples and errors, pooled over seeds
        for trace, own in zip(one.traces, one.columns, strict=True):
            for at, column in enumerate(own):
                batches = np.stack([trace["batch_samples"], trace["batch_errors"]])[
                    :, (trace["batch_domain"] == at) & (trace["batch_samples"] > 0)
                ]
                middles = (batches[0].cumsum() - batches[0] / 2) / batches[0].sum()
                np.add.at(counts[:, places_of[column]].T, (middles * bins).astype(int), batches.T)
        samples, errors = counts.reshape(2, -1)
        places = np.flatnonzero(samples)
        values = [sheet.value(100 * errors[place] / samples[place]) for place in places]
        (line,) = axes.plot((places + 0.5) / bins, values, markersize=2, **one.style)
        entries.append((line, one.name))
    if entries:
        ticks, names = (
            np.arange(0, len(columns), -(-len(columns) // _MOST_TICKS)),
            short_columns(columns),
        )
        labels = [printable(names[tick])[:16] for tick in ticks]
        is_crowded = len(labels) * max(map(len, labels)) > 40
        axes.set_xticks(ticks + 0.5, labels, rotation=90 * is_crowded)
        axes.set_xticks(range(len(columns) + 1), minor=True)
        axes.tick_params(axis="x", length=0)
        axes.grid(False, axis="x")
        axes.grid(alpha=0.25, which="minor")
        add_legend(figure, entries)
        caption = f"Each domain in up to {bins} stretches, pooled over seeds.{which}"
        yield Plot("stream", "Along the stream", caption, figure)


def _against_time(sheet: Sheet, series: list[_Series], which: str) -> Plot:
    (figure, axes), entries = new_axes("milliseconds for an image", _measure(sheet)), []
    for one in series:
        records = [run.record for run in one.row.runs]
        cost = fmean(1000 * r["seconds"] / sum(d["samples"] for d in r["domains"]) for r in records)
        point = max(cost, 1e-3), sheet.value(row_mean(one.row).mean)
        entries.append((axes.plot(*point, linestyle="", markersize=5, **one.style)[0], one.name))
    axes.set_xscale("log")
    least, most = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    add_legend(figure, entries)
    devices = {
        f"{run.record['device']['name']} (threads: {run.record['device']['threads']})"
        for one in series
        for run in one.row.runs
    }
    caption = f"Time inside the method, as recorded on: {'; '.join(sorted(devices))}.{which}"
    return Plot("time", "Against time", printable(caption), figure)


def _sensitivity(sheet: Sheet) -> Iterator[Plot]:
    """A curve joins the rows that differ in one number and in nothing else."""
    curves: dict[str, dict[str, list[tuple[int, Row]]]] = defaultdict(lambda: defaultdict(list))
    varying = varying_keys(sheet.table.rows)
    for number, row in enumerate(sheet.table.rows, start=1):
        own = {key: value for key, value in row.settings.items() if key in varying}
        for key in (key for key, value in own.items() if type(value) in (int, float)):
            rest = [own | {key: None}, list(row.cells), row.record["model"]]
            curves[key][json.dumps(rest, sort_keys=True)].append((number, row))
    for key, groups in curves.items():
        if varied := [g for g in groups.values() if len({row.settings[key] for _, row in g}) > 1]:
            yield _curves(sheet, key, varied)


def _curves(sheet: Sheet, key: str, groups: list[list[tuple[int, Row]]]) -> Plot:
    (figure, axes), entries = new_axes(printable(key), _measure(sheet)), []
    for at, group in enumerate(groups[:_MOST_CURVES]):
        rows = sorted((row for _, row in group), key=lambda row: row.settings[key])
        means = list(map(row_mean, rows))
        curve = axes.errorbar(
            [row.settings[key] for row in rows],
            [sheet.value(mean.mean) for mean in means],
            [mean.deviation or 0 for mean in means],
            capsize=2,
            **_style(at),
        )
        name = rows[0].labelled(rows[0].record["method"], [])
        entries.append((curve, printable(name + f", from row {group[0][0]}" * (len(groups) > 1))))
    values = sorted({row.settings[key] for group in groups for _, row in group})
    if values[0] > 0 and values[-1] / values[0] > 8:
        axes.set_xscale("log")
    if len(values) < 8:
        axes.minorticks_off()
        axes.set_xticks(values, [f"{value:g}" for value in values])
    add_legend(figure, entries)
    which = f" The first {len(entries)} of {len(groups)} curves." * (len(entries) < len(groups))
    caption = f"Bars are standard deviations over seeds.{which}"
    return Plot(key, f"Sensitivity to {printable(key)}", caption, figure)


def _by_stage(series: list[_Series], which: str) -> Iterator[Plot]:
    (figure, axes), entries, most = new_axes("stage", "right pseudo-labels, %"), [], 0
    for one in series:
        stages = max((len(trace["stage_samples"]) for trace in one.traces), default=0)
        if stages > 1:
            right, samples = (
                sum(np.pad(trace[key], (0, stages - len(trace[key]))) for trace in one.traces)
                for key in ("stage_right", "stage_samples")
            )
            (line,) = axes.plot(range(1, stages + 1), 100 * right / samples, **one.style)
            entries.append((line, one.name))
            most = max(most, stages)
    if most:
        axes.set_xticks(range(1, most + 1, -(-most // 10)))
        add_legend(figure, entries)
        caption = f"Of the samples that each stage newly admitted, over the whole stream.{which}"
        yield Plot("stages", "Pseudo-labels by stage", caption, figure)
