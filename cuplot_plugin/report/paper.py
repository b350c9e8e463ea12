"""The folder for a paper, with each table in LaTeX, and each figure as PDF and PNG."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cuplot_plugin.report.figures import WIDTH, Plot, new_figure, wrap_name
from cuplot_plugin.report.harm import STRONGEST, HarmMap
from cuplot_plugin.report.latex import to_latex
from cuplot_plugin.report.rendered_table import RenderedTable
from cuplot_plugin.report.summary import SummaryTable
from cuplot_plugin.storage.files import replacing, write_text

_DOTS_PER_INCH = 300
_MAX_MAPS = 20
_LIST = ".written"


def write_for_paper(
    folder: Path,
    tables: Sequence[RenderedTable],
    summaries: Sequence[SummaryTable],
    plots: Sequence[list[Plot]],
    maps: Sequence[HarmMap],
) -> None:
    """Write the folder, and delete what an earlier report wrote. `plots` has a list by table."""
    folder.mkdir(exist_ok=True)
    taken: set[str] = set()
    texts, figures = {}, {}
    for table, its_plots in zip(tables, plots, strict=True):
        texts[stem := _claim_file_name(table.table.file_name, taken)] = to_latex(table)
        for plot in its_plots:
            figures[_claim_file_name(f"{stem}-{plot.name}", taken)] = plot.figure
    for summary in summaries:
        texts[_claim_file_name(summary.name, taken)] = to_latex(summary)
    for harm in maps[:_MAX_MAPS]:
        figures[_claim_file_name(f"harm-{harm.method}", taken)] = _draw_heat_map(harm)
    if len(maps) > _MAX_MAPS:
        print(f"Of the page's {len(maps)} heat maps, the first {_MAX_MAPS} are also files.")
    names = [f"{stem}.tex" for stem in texts]
    _replace_list(folder, names + [stem + end for stem in figures for end in (".pdf", ".png")])
    for stem, text in texts.items():
        write_text(folder / f"{stem}.tex", text)
    for stem, figure in figures.items():
        _save(figure, folder, stem)


def _replace_list(folder: Path, names: Sequence[str]) -> None:
    """Delete the files that only the earlier report had. A file of the user's is on no list."""
    listed = folder / _LIST
    stale = set(listed.read_text("utf-8").split() if listed.exists() else ()) - set(names)
    for file in folder.iterdir():
        if file.name in stale:
            file.unlink()
    write_text(listed, "".join(f"{name}\n" for name in names))


def _claim_file_name(text: str, taken: set[str]) -> str:
    """Return a new name that any file system and \\includegraphics accept, and mark it taken."""
    stem = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:120].strip("-") or "table"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name


def _save(figure: Figure, folder: Path, stem: str) -> None:
    with replacing(folder / f"{stem}.pdf") as temporary:
        figure.savefig(temporary, format="pdf", metadata={"CreationDate": None})
    with replacing(folder / f"{stem}.png") as temporary:
        figure.savefig(temporary, format="png", dpi=_DOTS_PER_INCH)


def _shortened(name: str) -> str:
    """Drop the middle, since names that begin alike differ at their ends."""
    return name if len(name) <= 40 else f"{name[:22]}...{name[-15:]}"


def _draw_heat_map(harm: HarmMap) -> Figure:
    """Draw gain and harm. With over five columns, the figure is wider than a paper's column."""
    changes = np.full((len(harm.streams), len(harm.columns)), np.nan)
    names = [wrap_name(stream, 24) for stream in harm.streams]
    row_height = 0.08 + 0.11 * max(name.count("\n") + 1 for name in names)
    columns = [f"{_shortened(model)}\n{_shortened(domains)}" for model, domains in harm.columns]
    label_height = 0.07 * max(len(line) for column in columns for line in column.splitlines())
    height = 0.3 + label_height + row_height * len(names)
    figure = new_figure(height, max(WIDTH, 1.4 + 0.37 * len(columns)))
    axes = figure.subplots()
    for (stream, column), cell in harm.cells.items():
        y, x = harm.streams.index(stream), harm.columns.index(column)
        changes[y, x] = cell.change
        weight = "bold" if cell.is_harm else "normal"
        axes.text(x, y, f"{cell.change:+.1f}", ha="center", va="center", size=7, weight=weight)
    limit = 1.6 * STRONGEST  # This leaves out the darkest colours, on which black type is lost.
    axes.imshow(
        changes.clip(-STRONGEST, STRONGEST), "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"
    )
    axes.set_xticks(range(len(columns)), columns, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(length=0)
    return figure
