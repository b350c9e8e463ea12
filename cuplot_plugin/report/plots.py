"""A sheet's figures. Each is left out where the records have nothing for it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.manifold import TSNE

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.rows import Row
from cuplot_plugin.report.sheet import Sheet
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.report.traces import read_trace

_MOST_POINTS = 60  # along the stream
_MOST_SAMPLED_ROWS = 3
_MOST_EMBEDDED = 2000


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class _Series:
    row: Row
    name: str
    style: dict[str, Any]
    traces: list[dict[str, Any]]  # of its runs that have one, in the order of `runs`
    columns: list[list[str]]  # each trace's domains


def plots_of(sheet: Sheet) -> Iterator[Plot]:
    series = []
    for at, row in enumerate(sheet.table.rows):
        traced = [(list(run.errors), trace) for run in row.runs if (trace := read_trace(run))]
        style = {"color": f"C{at % 10}", "linestyle": ("-", "--", ":", "-.")[at // 10 % 4]}
        name = f"{at + 1}. {sheet.lines[at][1]}"
        name = name if len(name) < 60 else f"{name[:45]} ... {name[-10:]}"
        series.append(_Series(row, name, style, [t for _, t in traced], [c for c, _ in traced]))
    yield from _along_the_stream(sheet, series)
    yield _against_time(sheet, series)
    yield from _sensitivity(sheet)
    yield from _by_stage(series)
    sampled = [s for s in reversed(series) if any("labels" in trace for trace in s.traces)]
    adapted = [s for s in sampled if s.row.record["method"] != "source"] or sampled
    for one in adapted[:_MOST_SAMPLED_ROWS]:
        yield from _samples(one)


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((10, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _measure(sheet: Sheet) -> str:
    return f"{'accuracy' if sheet.accuracy else 'error'}, %"


def _legend(figure: Figure) -> None:
    entries = len(figure.axes[0].get_legend_handles_labels()[1])
    figure.set_figheight(max(3.8, 0.2 * entries))
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")


def _along_the_stream(sheet: Sheet, series: list[_Series]) -> Iterator[Plot]:
    columns = sheet.table.columns
    bins = max(1, _MOST_POINTS // len(columns))
    figure, axes = _axes("", _measure(sheet))
    for one in filter(lambda one: one.traces, series):
        counts = np.zeros((2, len(columns), bins))  # samples and errors, pooled over seeds
        for trace, own in zip(one.traces, one.columns, strict=True):
            for at, column in enumerate(own):
                batches = np.stack([trace["batch_samples"], trace["batch_errors"]])[
                    :, (trace["batch_domain"] == at) & (trace["batch_samples"] > 0)
                ]
                middles = (batches[0].cumsum() - batches[0] / 2) / batches[0].sum()
                np.add.at(
                    counts[:, columns.index(column)].T, (middles * bins).astype(int), batches.T
                )
        samples, errors = counts.reshape(2, -1)
        places = np.flatnonzero(samples)
        values = [sheet.value(100 * errors[place] / samples[place]) for place in places]
        axes.plot((places + 0.5) / bins, values, marker=".", label=one.name, **one.style)
    if axes.lines:
        ticks = np.arange(0, len(columns), -(-len(columns) // 30))
        axes.set_xticks(
            ticks + 0.5, [printable(columns[t])[:30] for t in ticks], rotation=35, ha="right"
        )
        axes.set_xticks(range(len(columns) + 1), minor=True)
        axes.grid(False, axis="x")
        axes.grid(alpha=0.25, which="minor")
        _legend(figure)
        yield Plot(
            "Along the stream", f"Each domain in up to {bins} stretches, pooled over seeds.", figure
        )


def _against_time(sheet: Sheet, series: list[_Series]) -> Plot:
    figure, axes = _axes("milliseconds for an image", _measure(sheet))
    for number, one in enumerate(series, start=1):
        records = [run.record for run in one.row.runs]
        cost = fmean(1000 * r["seconds"] / sum(d["samples"] for d in r["domains"]) for r in records)
        point = max(cost, 1e-3), sheet.value(row_mean(one.row).mean)
        axes.plot(*point, "o", color=one.style["color"], label=one.name)
        axes.annotate(str(number), point, (5, 3), textcoords="offset points")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    _legend(figure)
    devices = {
        f"{run.record['device']['name']} (threads: {run.record['device']['threads']})"
        for one in series
        for run in one.row.runs
    }
    caption = f"Time inside the method, as recorded on: {'; '.join(sorted(devices))}."
    return Plot("Against time", printable(caption), figure)


def _sensitivity(sheet: Sheet) -> Iterator[Plot]:
    """A curve joins the rows that differ in one number and in nothing else."""
    curves: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in sheet.table.rows:
        for key, value in row.settings.items():
            if type(value) in (int, float):
                rest = [row.settings | {key: None}, list(row.cells), row.record["model"]]
                curves[key][json.dumps(rest, sort_keys=True)].append(row)
    for key, groups in curves.items():
        varied = [rows for rows in groups.values() if len({row.settings[key] for row in rows}) > 1]
        if not varied:
            continue
        figure, axes = _axes(printable(key), _measure(sheet))
        for rows in varied:
            rows.sort(key=lambda row: row.settings[key])
            means, numbers = (
                [row_mean(row) for row in rows],
                [sheet.table.rows.index(r) + 1 for r in rows],
            )
            oracle = " [oracle]" * rows[0].label.endswith("[oracle]")
            axes.errorbar(
                [row.settings[key] for row in rows],
                [sheet.value(mean.mean) for mean in means],
                [mean.deviation or 0 for mean in means],
                marker="o",
                capsize=3,
                label=printable(f"{rows[0].record['method']}{oracle}, from row {min(numbers)}"),
            )
        values = sorted({row.settings[key] for rows in varied for row in rows})
        if values[0] > 0 and values[-1] / values[0] > 8:
            axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(values, [f"{value:g}" for value in values])
        _legend(figure)
        yield Plot(
            f"Sensitivity to {printable(key)}", "Bars are standard deviations over seeds.", figure
        )


def _by_stage(series: list[_Series]) -> Iterator[Plot]:
    figure, axes = _axes("stage", "right pseudo-labels, %")
    most = 0
    for one in series:
        stages = max((len(trace["stage_samples"]) for trace in one.traces), default=0)
        if stages > 1:
            right, samples = (
                sum(np.pad(trace[key], (0, stages - len(trace[key]))) for trace in one.traces)
                for key in ("stage_right", "stage_samples")
            )
            axes.plot(
                range(1, stages + 1), 100 * right / samples, marker="o", label=one.name, **one.style
            )
            most = max(most, stages)
    if most:
        axes.set_xticks(range(1, most + 1, -(-most // 20)))
        _legend(figure)
        caption = "Of the samples that each stage newly admitted, over the whole stream."
        yield Plot("Pseudo-labels by stage", caption, figure)


def _samples(one: _Series) -> Iterator[Plot]:
    trace, columns = next(
        (t, c) for t, c in zip(one.traces, one.columns, strict=True) if "labels" in t
    )
    labels, domain = trace["labels"][:_MOST_EMBEDDED], printable(columns[-1])
    if len(labels) > 4:
        figure = Figure((10, 4.6), layout="constrained")
        for axes, when in zip(figure.subplots(1, 2), ("before", "after"), strict=True):
            features = np.nan_to_num(trace[f"features_{when}"][:_MOST_EMBEDDED], posinf=0, neginf=0)
            tsne = TSNE(perplexity=min(30, len(labels) / 4), init="random", random_state=0)
            colours = colormaps["tab10" if labels.max() < 10 else "turbo"].resampled(
                max(10, labels.max() + 1)
            )
            axes.scatter(*tsne.fit_transform(features).T, s=10, c=colours(labels))
            axes.set(title=f"{when} adapting", xticks=[], yticks=[])
        caption = (
            f"t-SNE of the features of {len(labels)} images of {domain}, coloured by true class."
        )
        yield Plot(f"Features: {one.name}", caption, figure)
    if "images_first" in trace:
        figure = Figure((10, 3.2), layout="constrained")
        for axes, end in zip(figure.subplots(2), ("first", "last"), strict=True):
            axes.imshow(np.concatenate(trace[f"images_{end}"], axis=1))
            axes.set(ylabel=end, xticks=[], yticks=[])
        caption = f"The two ends of the order, in the first batch of {domain}."
        yield Plot(f"Admitted first and last: {one.name}", caption, figure)
