"""What all figures share: the width of a paper's column, and type that is legible there."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 3.25  # Sizes are in inches.
_HEIGHT = 2.1
_LEGEND_LINE_HEIGHT = 0.135
_LEGEND_CHARACTERS = 56  # A line of the legend fits this many.
_MAX_NAME_LENGTH = 100
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # Dollar signs in users' names are not formulas.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser draws the text, so it finds any glyph.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@dataclass(frozen=True)
class Plot:
    """A figure with its title and caption. `name` goes into the names of its files."""

    name: str
    title: str
    caption: str
    figure: Figure
    shows_samples: bool = False


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply the style to the figures that are drawn and saved inside the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Matplotlib's font lacks some users' letters.
        yield


def new_figure(height: float = _HEIGHT, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def new_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = new_figure()
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def wrap_name(name: str, width: int) -> str:
    """Break a name into lines. A very long name loses its middle."""
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[: _MAX_NAME_LENGTH - 25]} ... {name[-20:]}"
    return textwrap.fill(name, width)


def add_legend(figure: Figure, axes: Axes) -> None:
    """Add a legend under the axes, in as many columns as fit, and make the figure taller for it."""
    handles: list[Any] = [*(axes.containers or axes.lines)]  # Curves with bars are containers.
    names = [wrap_name(handle.get_label(), _LEGEND_CHARACTERS - 8) for handle in handles]
    columns = max(1, _LEGEND_CHARACTERS // (7 + max(map(len, names))))
    lines = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_HEIGHT * lines)
    spacing = {"columnspacing": 1, "handletextpad": 0.5, "labelspacing": 0.3, "borderpad": 0}
    figure.legend(handles, names, loc="outside lower center", ncols=columns, **spacing)
