"""Figures of the samples that a run kept: their features, and the two ends of the order."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from sklearn.manifold import TSNE

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.report.canvas import Plot, new_figure
from cuplot_plugin.report.rows import Row, Run, Table
from cuplot_plugin.report.sheet import Sheet, check_row_name, rows_named
from cuplot_plugin.report.traces import read_trace

_UNASKED = 3  # rows that are drawn when none is chosen
_MOST_EMBEDDED = 2000


def check_features(tables: list[Table], names: Sequence[str]) -> None:
    for name in names:
        check_row_name(tables, name, "--features")
        if not any(_keeping(row) for table in tables for row in rows_named(table, name)):
            raise InputError(
                f"The runs of {name!r} kept no features. Repeat one with TEST.KEEP_SAMPLES 500."
            )


def sample_plots(sheet: Sheet, names: Sequence[str] | None) -> Iterator[Plot]:
    table, which = sheet.table, ""
    if names is None and table.plan:
        names = table.plan.features
    if names is None:
        keeping = list(filter(_keeping, table.rows))
        adapted = [row for row in keeping if row.record["method"] != "source"] or keeping
        rows = adapted[-_UNASKED:]
        if len(rows) < len(keeping):
            which = (
                f" Of {len(keeping)} rows with features, {len(rows)} are drawn. Choose others "
                "with --features, or in a study's table."
            )
    else:
        rows = list({id(row): row for name in names for row in rows_named(table, name)}.values())
    for row in rows:
        for run in _keeping(row)[:1]:
            if "labels" in (trace := read_trace(run)):
                yield from _plots(trace, printable(row.label), printable([*run.errors][-1]), which)


def _keeping(row: Row) -> list[Run]:
    return [run for run in row.runs if run.record["settings"].get("TEST.KEEP_SAMPLES")]


def _plots(trace: dict[str, Any], row: str, domain: str, which: str) -> Iterator[Plot]:
    labels = trace["labels"][:_MOST_EMBEDDED]
    if len(labels) > 4:
        figure = new_figure(1.75)
        for axes, when in zip(figure.subplots(1, 2), ("before", "after"), strict=True):
            features = np.nan_to_num(trace[f"features_{when}"][:_MOST_EMBEDDED], posinf=0, neginf=0)
            tsne = TSNE(perplexity=min(30, len(labels) / 4), init="random", random_state=0)
            colours = colormaps["tab10" if labels.max() < 10 else "turbo"].resampled(
                max(10, labels.max() + 1)
            )
            axes.scatter(*tsne.fit_transform(features).T, s=3, linewidths=0, c=colours(labels))
            axes.set(title=f"{when} adapting", xticks=[], yticks=[])
        caption = f"t-SNE of {len(labels)} images of {domain}, coloured by true class.{which}"
        yield Plot(f"features-{row}", f"Features: {row}", caption, figure)
    if "images_first" in trace:
        figure = new_figure(1.1)
        for axes, end in zip(figure.subplots(2), ("first", "last"), strict=True):
            axes.imshow(np.concatenate(trace[f"images_{end}"], axis=1))
            axes.set(ylabel=end, xticks=[], yticks=[])
        caption = f"The two ends of the order, in the first batch of {domain}."
        yield Plot(f"order-{row}", f"Admitted first and last: {row}", caption, figure)
