"""Figures of the samples that a run kept: their features, and the two ends of the curriculum."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.report.figures import Plot, new_figure
from cuplot_plugin.report.rendered_table import check_row_name, find_rows
from cuplot_plugin.report.rows import Row, Run, Table

_DEFAULT_ROWS = 3  # This many are drawn if the user chooses none.
_MAX_EMBEDDED = 2000


def check_features(tables: list[Table], names: Sequence[str]) -> None:
    """Refuse a value of --features that names no row, or only rows that kept no samples."""
    for name in names:
        check_row_name(tables, name, "--features")
        if not any(_run_with_samples(row) for table in tables for row in find_rows(table, name)):
            raise InputError(
                f"The runs of {name!r} kept no features. Repeat one with TEST.KEEP_SAMPLES 500."
            )


def plot_samples(table: Table, names: Sequence[str] | None) -> Iterator[Plot]:
    """Yield the figures of the named rows, else of those that the study names, else of the last."""
    if names is None and table.plan:
        names = table.plan.features
    remark = ""
    if names is None:
        available = [row for row in table.rows if _run_with_samples(row)]
        adapted = [row for row in available if row.method != "source"]
        rows = (adapted or available)[-_DEFAULT_ROWS:]
        if len(rows) < len(available):
            remark = (
                f" Of {len(available)} rows with features, {len(rows)} are drawn. Choose others "
                "with --features, or in a study's table."
            )
    else:
        rows = list({id(row): row for name in names for row in find_rows(table, name)}.values())
    for row in rows:
        run = _run_with_samples(row)
        if run is None or "labels" not in (trace := run.read_trace()):
            continue
        label, domain = printable(row.label), printable(list(run.errors)[-1])
        if (count := min(len(trace["labels"]), _MAX_EMBEDDED)) > 4:
            caption = f"t-SNE of {count} images of {domain}, coloured by true class.{remark}"
            figure = _draw_features(trace)
            yield Plot(
                f"features-{label}", f"Features: {label}", caption, figure, shows_samples=True
            )
        if "images_first" in trace:
            title = f"Admitted first and last: {label}"
            caption = f"The two ends of the order, in the first batch of {domain}."
            yield Plot(f"order-{label}", title, caption, _draw_ends(trace), shows_samples=True)


def _run_with_samples(row: Row) -> Run | None:
    return next((run for run in row.runs if run.record["settings"].get("TEST.KEEP_SAMPLES")), None)


def _draw_features(trace: dict[str, Any]) -> Figure:
    """Draw t-SNE embeddings of the features before and after adapting."""
    labels = trace["labels"][:_MAX_EMBEDDED]
    classes = max(10, labels.max() + 1)
    colours = colormaps["tab10" if classes == 10 else "turbo"].resampled(classes)
    figure = new_figure(1.75)
    for axes, when in zip(figure.subplots(1, 2), ("before", "after"), strict=True):
        features = np.nan_to_num(trace[f"features_{when}"][:_MAX_EMBEDDED], posinf=0, neginf=0)
        tsne = TSNE(perplexity=min(30, len(labels) / 4), init="random", random_state=0)
        axes.scatter(*tsne.fit_transform(features).T, s=3, linewidths=0, c=colours(labels))
        axes.set(title=f"{when} adapting", xticks=[], yticks=[])
    return figure


def _draw_ends(trace: dict[str, Any]) -> Figure:
    """Draw a strip of the images that the curriculum admitted first, and one of the last."""
    figure = new_figure(1.1)
    for axes, end in zip(figure.subplots(2), ("first", "last"), strict=True):
        axes.imshow(np.concatenate(trace[f"images_{end}"], axis=1))
        axes.set(ylabel=end, xticks=[], yticks=[])
    return figure
