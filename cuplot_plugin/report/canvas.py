"""What all figures share: the width of a paper's column, and type that is legible there."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 3.25  # inches
_HEIGHT = 2.1  # without a legend
_LEGEND_WIDTH, _LEGEND_LINE = 56, 0.135  # in characters, and in inches
_LONGEST = 100  # characters of a name
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # dollar signs in names are no formulas
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser draws the text, so it finds the glyphs
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@dataclass(frozen=True)
class Plot:
    name: str  # in its files' names
    title: str
    caption: str
    figure: Figure


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def new_figure(height: float = _HEIGHT, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def new_axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = new_figure()
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def wrapped(text: str, width: int) -> str:
    brief = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 25]} ... {text[-20:]}"
    return textwrap.fill(brief, width)


def add_legend(figure: Figure, entries: list[tuple[Any, str]]) -> None:
    """Under the axes, in as many columns as fit. The figure grows by its height."""
    names = [wrapped(name, _LEGEND_WIDTH - 8) for _, name in entries]
    columns = max(1, _LEGEND_WIDTH // (7 + max(map(len, names))))
    lines = -(-sum(name.count("\n") + 1 for name in names) // columns)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * lines)
    handles = [handle for handle, _ in entries]
    spacing = {"columnspacing": 1, "handletextpad": 0.5, "labelspacing": 0.3, "borderpad": 0}
    figure.legend(
        handles, names, loc="outside lower center", ncols=columns, frameon=False, **spacing
    )
