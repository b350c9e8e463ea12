"""Figures of a table's errors. A figure is left out if the records have nothing for it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from cuplot_plugin.base.text import format_value, printable
from cuplot_plugin.experiment.scores import BINS, confidence_bins
from cuplot_plugin.report.costs import count_images
from cuplot_plugin.report.figures import Plot, add_legend, new_axes
from cuplot_plugin.report.names import short_columns, short_label
from cuplot_plugin.report.rendered_table import RenderedTable
from cuplot_plugin.report.rows import Row, Run, varying_keys
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.storage.results import model_identity

_MAX_POINTS = 45  # A curve along the stream has about this many.
_MAX_CURVES = 20
_MAX_TICKS = 19
_MIN_BIN_SHARE = 0.01


@dataclass(frozen=True)
class _Series:
    """A row as every figure draws it."""

    row: Row
    style: dict[str, Any]
    traces: list[tuple[Run, dict[str, Any]]]  # Runs without a trace are left out.


def plot_errors(table: RenderedTable) -> Iterator[Plot]:
    """Yield the table's figures. Of many rows, only the best are drawn."""
    rows = [row for row in table.table.rows if row.cells]
    best = sorted(range(len(rows)), key=lambda index: row_mean(rows[index]).mean)[:_MAX_CURVES]
    series = []
    for number, index in enumerate(sorted(best)):
        row = rows[index]
        traces = [(run, trace) for run in row.runs if (trace := run.read_trace())]
        series.append(_Series(row, _line_style(number, short_label(row)), traces))
    remark = f" The best {len(series)} of {len(rows)} rows." if len(series) < len(rows) else ""
    plots: list[Plot | None] = [_plot_time(table, series)] if series else []
    if table.metric.is_error:
        plots = [_plot_stream(table, series), *plots, _plot_stages(series)]
    if table.metric.is_error or table.metric.name == "ece":
        plots.append(_plot_reliability(series))
    for plot in plots:
        if plot:
            yield replace(plot, caption=plot.caption + remark)
    yield from _plot_sensitivities(table)


def _line_style(number: int, name: str) -> dict[str, Any]:
    """Return a curve's colour, its label, and a marker that tells it apart without colour."""
    marker = "os^vDP*X<>h"[number % 11]
    return {"color": f"C{number % 10}", "marker": marker, "label": printable(name)}


def _plot_stream(table: RenderedTable, all_series: list[_Series]) -> Plot | None:
    """Plot the error along the stream."""
    traced = [series for series in all_series if series.traces]
    if not traced:
        return None
    columns = table.table.columns
    bins = max(1, _MAX_POINTS // len(columns))
    figure, axes = new_axes("", printable(table.metric.label))
    for series in traced:
        samples, errors = _count_in_bins(series, columns, bins)
        filled = np.flatnonzero(samples)
        values = [table.metric.shown(100 * errors[index] / samples[index]) for index in filled]
        axes.plot((filled + 0.5) / bins, values, markersize=2, **series.style)
    ticks = np.arange(0, len(columns), math.ceil(len(columns) / _MAX_TICKS))
    names = short_columns(columns)
    labels = [printable(names[tick])[:16] for tick in ticks]
    is_crowded = len(labels) * max(map(len, labels)) > 40
    axes.set_xticks(ticks + 0.5, labels, rotation=90 if is_crowded else 0)
    axes.set_xticks(range(len(columns) + 1), minor=True)
    axes.tick_params(axis="x", length=0)
    axes.grid(False, axis="x")
    axes.grid(alpha=0.25, which="minor")
    add_legend(figure, axes)
    caption = f"Each domain in up to {bins} stretches, pooled over seeds."
    return Plot("stream", "Along the stream", caption, figure)


def _count_in_bins(series: _Series, columns: list[str], bins: int) -> NDArray[np.float64]:
    """Return samples and errors, (2, columns × bins). A batch goes in the bin of its middle."""
    first_bins = {column: index * bins for index, column in enumerate(columns)}
    counts = np.zeros((2, len(columns) * bins))
    for run, trace in series.traces:
        for domain, column in enumerate(run.errors):
            batches = (trace["batch_domain"] == domain) & (trace["batch_samples"] > 0)
            samples, errors = trace["batch_samples"][batches], trace["batch_errors"][batches]
            middles = (samples.cumsum() - samples / 2) / samples.sum()
            indices = first_bins[column] + (middles * bins).astype(int)
            np.add.at(counts[0], indices, samples)
            np.add.at(counts[1], indices, errors)
    return counts


def _plot_time(table: RenderedTable, all_series: list[_Series]) -> Plot:
    """Plot each row's mean error against its time for an image."""
    figure, axes = new_axes("milliseconds for an image", printable(table.metric.label))
    devices = set()
    for series in all_series:
        records = [run.record for run in series.row.runs]
        seconds = fmean(record["seconds"] / count_images(record) for record in records)
        x, y = max(1000 * seconds, 1e-3), table.metric.shown(row_mean(series.row).mean)
        axes.plot(x, y, linestyle="", markersize=5, **series.style)
        devices |= {f"{r['device']['name']} (threads: {r['device']['threads']})" for r in records}
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    add_legend(figure, axes)
    caption = f"Time inside the method, as recorded on: {'; '.join(sorted(devices))}."
    return Plot("time", "Against time", printable(caption), figure)


def _plot_stages(all_series: list[_Series]) -> Plot | None:
    """Plot the accuracy of the pseudo-labels that each stage of the curriculum admitted."""
    figure, axes = new_axes("stage", "right pseudo-labels, %")
    most_stages = 0
    for series in all_series:
        stages = max((len(trace["stage_samples"]) for _, trace in series.traces), default=0)
        if stages < 2:
            continue
        correct, samples = np.zeros((2, stages))
        for _, trace in series.traces:
            correct[: len(trace["stage_right"])] += trace["stage_right"]
            samples[: len(trace["stage_samples"])] += trace["stage_samples"]
        axes.plot(range(1, stages + 1), 100 * correct / samples, **series.style)
        most_stages = max(most_stages, stages)
    if not most_stages:
        return None
    axes.set_xticks(range(1, most_stages + 1, math.ceil(most_stages / 10)))
    add_legend(figure, axes)
    caption = "Of the samples that each stage newly admitted, over the whole stream."
    return Plot("stages", "Pseudo-labels by stage", caption, figure)


def _plot_reliability(all_series: list[_Series]) -> Plot | None:
    """Plot accuracy against confidence. A calibrated method lies on the diagonal."""
    figure, axes = new_axes("confidence, %", "accuracy, %")
    for series in all_series:
        arrays = filter(None, (run.read_predictions() for run in series.row.runs))
        if bins := [confidence_bins(predictions) for predictions in arrays]:
            samples, correct, confidence = np.sum(bins, 0)
            shown = samples >= _MIN_BIN_SHARE * samples.sum()
            x, y = (100 * values[shown] / samples[shown] for values in (confidence, correct))
            axes.plot(x, y, **series.style)
    if not axes.lines:
        return None
    add_legend(figure, axes)
    axes.plot([0, 100], [0, 100], color="0.6", linestyle="--", zorder=0)
    caption = (
        f"In {BINS} bins of confidence, pooled over domains and seeds. A bin with under "
        f"{_MIN_BIN_SHARE:.0%} of the samples is left out. Below the diagonal is overconfident."
    )
    return Plot("reliability", "Reliability", caption, figure)


def _plot_sensitivities(table: RenderedTable) -> Iterator[Plot]:
    """Yield a figure for each numeric key. A curve joins the rows that differ in it alone."""
    rows = table.table.rows
    varying = varying_keys(rows)
    # These are row indices: by the key, and then by everything else about the row.
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, row in enumerate(rows):
        settings = {key: value for key, value in row.settings.items() if key in varying}
        for key, value in settings.items():
            is_automatic = (key, value) == ("CURRICULUM.STAGES", 0)  # It has no place on an axis.
            if type(value) in (int, float) and row.cells and not is_automatic:
                rest = [settings | {key: None}, list(row.cells), model_identity(row.record)]
                groups[key][json.dumps(rest, sort_keys=True)].append(index)
    for key, by_rest in groups.items():
        curves = [
            group for group in by_rest.values() if len({rows[i].settings[key] for i in group}) > 1
        ]
        if curves:
            yield _plot_sensitivity(table, key, curves)


def _name_curves(rows: list[Row], key: str) -> list[str]:
    """Name each curve by its method, and by the settings that tell it from that method's others."""
    names = []
    for row in rows:
        varying = varying_keys([other for other in rows if other.method == row.method]) - {key}
        details = [(k, format_value(v)) for k, v in row.settings.items() if k in varying]
        names.append(short_label(replace(row, name="", details=details)))
    return names


def _plot_sensitivity(table: RenderedTable, key: str, curves: list[list[int]]) -> Plot:
    all_rows = table.table.rows
    figure, axes = new_axes(printable(key), printable(table.metric.label))
    # If `key` turns on an extra layer, a curve's last row is sure to have it.
    ends = [max(indices, key=lambda index: all_rows[index].settings[key]) for indices in curves]
    names = _name_curves([all_rows[index] for index in ends], key)
    for number, indices in enumerate(curves[:_MAX_CURVES]):
        rows = sorted((all_rows[index] for index in indices), key=lambda row: row.settings[key])
        means = [row_mean(row) for row in rows]
        name = names[number]
        if names.count(name) > 1:  # They differ in their weights or their domains.
            name += f", from row {indices[0] + 1}"
        x, y = (
            [row.settings[key] for row in rows],
            [table.metric.shown(cell.mean) for cell in means],
        )
        bars = [cell.deviation or 0 for cell in means]
        axes.errorbar(x, y, bars, capsize=2, **_line_style(number, name))
    values = sorted({all_rows[index].settings[key] for indices in curves for index in indices})
    if values[0] > 0 and values[-1] / values[0] > 8:
        axes.set_xscale("log")
    if len(values) < 8:
        axes.minorticks_off()
        axes.set_xticks(values, [f"{value:g}" for value in values])
    add_legend(figure, axes)
    caption = "Bars are standard deviations over seeds."
    if len(curves) > _MAX_CURVES:
        caption += f" The first {_MAX_CURVES} of {len(curves)} curves."
    return Plot(key, f"Sensitivity to {printable(key)}", caption, figure)
