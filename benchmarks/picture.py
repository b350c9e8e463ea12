"""Draw docs/safety.svg, the README's picture, from the suite's table in docs/results.md."""

from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_COLUMNS = {"Clean images": 3, "Shifted images": 6}  # The changes in error, without a reference.
_NOISE = 1  # A change of up to this many points is drawn in grey.


def changes() -> dict[str, list[tuple[str, str, float]]]:
    """Return each job's cells, as (stream, panel, change in error)."""
    section = (DOCS / "results.md").read_text("utf-8").partition("## The suite")[2]
    table = section[section.index("\n|") :].strip().partition("\n\n")[0].replace("−", "-")
    cells: dict[str, list[tuple[str, str, float]]] = defaultdict(list)
    job = ""
    for line in table.splitlines()[2:]:
        row = [text.strip(" *") for text in line.split("|")[1:-1]]
        job = row[0] or job  # Only a job's first row names it.
        cells[job] += [(row[1], panel, float(row[at])) for panel, at in _COLUMNS.items() if row[at]]
    return dict(cells)


def main() -> None:
    jobs = changes()
    figure = Figure((9, 3.2), layout="constrained")
    axes_of = figure.subplot_mosaic([list(_COLUMNS)], sharex=True, sharey=True)
    for row, cells in enumerate(jobs.values()):
        for stream, panel, change in cells:
            colour = "0.55"
            if change < -_NOISE:
                colour = "#1f6fb2"
            elif change > _NOISE:
                colour = "#d9731a"
                place = change, row + 0.55
                axes_of[panel].text(*place, stream, size=8, ha="center", color="#8c4608")
            axes_of[panel].plot(change, row, "o", color=colour, alpha=0.75, markeredgewidth=0)
    for panel, axes in axes_of.items():
        axes.axvline(0, color="0.2", linewidth=0.8, zorder=1.8)
        axes.grid(axis="y", color="0.92")
        axes.set_title(panel, fontsize=10)
        axes.set_yticks(range(len(jobs)), list(jobs))
        axes.set(xlim=(-27, 7), ylim=(len(jobs) - 0.5, -0.5))
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    caption = (
        "Change in error from cuplot_auto, in points. Each dot is a stream; left of 0 is better."
    )
    figure.supxlabel(caption, fontsize=10)
    with matplotlib.rc_context({"svg.hashsalt": "cuplot", "svg.fonttype": "none"}):
        figure.savefig(DOCS / "safety.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
