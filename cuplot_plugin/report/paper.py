"""The folder for a paper: each table as a LaTeX fragment, and each figure as PDF and PNG."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cuplot_plugin.report import latex
from cuplot_plugin.report.canvas import WIDTH, Plot, new_figure, wrapped
from cuplot_plugin.report.harm import STRONGEST, HarmMap
from cuplot_plugin.report.sheet import Sheet
from cuplot_plugin.storage.files import replacing, write_text

_DOTS_PER_INCH = 300
_MOST_MAPS = 20


def write_for_paper(
    folder: Path, sheets: Sequence[Sheet], plots: Sequence[list[Plot]], maps: Sequence[HarmMap]
) -> None:
    folder.mkdir(exist_ok=True)
    taken: set[str] = set()
    streams = Counter(sheet.table.plan.name for sheet in sheets if sheet.table.plan)
    for sheet, own in zip(sheets, plots, strict=True):
        plan = sheet.table.plan
        stem = _unused(plan.name if plan and streams[plan.name] == 1 else sheet.title, taken)
        write_text(folder / f"{stem}.tex", latex.fragment(sheet))
        for plot in own:
            _save(plot.figure, folder, _unused(f"{stem}-{plot.name}", taken))
    for harm in maps[:_MOST_MAPS]:
        _save(_heat_map(harm), folder, _unused(f"harm-{harm.method}", taken))
    if len(maps) > _MOST_MAPS:
        print(f"Of the page's {len(maps)} heat maps, the first {_MOST_MAPS} are also files.")


def _unused(text: str, taken: set[str]) -> str:
    """A name that any file system and \\includegraphics take."""
    stem = name = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:120].strip("-") or "table"
    for number in range(2, len(taken) + 2):
        if name not in taken:
            break
        name = f"{stem}-{number}"
    taken.add(name)
    return name


def _save(figure: Figure, folder: Path, stem: str) -> None:
    with replacing(folder / f"{stem}.pdf") as scratch:
        figure.savefig(scratch, format="pdf", metadata={"CreationDate": None})
    with replacing(folder / f"{stem}.png") as scratch:
        figure.savefig(scratch, format="png", dpi=_DOTS_PER_INCH)


def _heat_map(harm: HarmMap) -> Figure:
    """It is wider than a column if it has over five of its own."""
    changes = np.full((len(harm.streams), len(harm.columns)), np.nan)
    names = [wrapped(stream, 24) for stream in harm.streams]
    line = 0.08 + 0.11 * max(name.count("\n") + 1 for name in names)
    figure = new_figure(1.4 + line * len(names), max(WIDTH, 1.4 + 0.37 * len(harm.columns)))
    axes = figure.subplots()
    for (stream, column), cell in harm.cells.items():
        y, x = harm.streams.index(stream), harm.columns.index(column)
        changes[y, x], weight = cell.change, "bold" if cell.is_harm else "normal"
        axes.text(x, y, f"{cell.change:+.1f}", ha="center", va="center", size=7, weight=weight)
    limit = 1.6 * STRONGEST  # beyond which black type would be lost
    axes.imshow(
        changes.clip(-STRONGEST, STRONGEST), "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"
    )
    columns = [f"{model[-20:]}\n{domains[:20]}" for model, domains in harm.columns]
    axes.set_xticks(range(len(columns)), columns, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(length=0)
    return figure
