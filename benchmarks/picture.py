"""Draw docs/safety.svg, the README's picture, from the suite's first table in docs/results.md."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_METHODS = {"cuplot_auto": "#1f6fb2", "SHOT-IM, untuned": "#d98a2b"}
_PANELS = [f"{model}, {images}" for model in ("ResNet", "ViT") for images in ("clean", "corrupted")]


def changes() -> dict[str, list[list[float]]]:
    """Return each method's change in error by stream and panel, for streams that have them all."""
    section = (DOCS / "results.md").read_text("utf-8").partition("## The suite")[2]
    table = section[section.index("\n|") :].strip().partition("\n\n")[0].replace("−", "-")
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:])
    return {
        stream: [[float(value) for value in cell.split("/")] for cell in cells]
        for stream, *cells in rows
        if all(cells)
    }


def main() -> None:
    streams = changes()
    values, places = np.array(list(streams.values())), np.arange(len(streams))
    figure = Figure((9, 3.3), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharex=True, sharey=True)
    for panel, (axes, title) in enumerate(zip(panels, _PANELS, strict=True)):
        for at, (name, colour) in enumerate(_METHODS.items()):
            axes.barh(
                places + 0.38 * at - 0.19, values[:, panel, at], 0.36, color=colour, label=name
            )
        axes.axvline(0, color="0.2", linewidth=0.8)
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    panels[0].set_yticks(places, list(streams))
    panels[0].invert_yaxis()
    panels[-1].legend(
        frameon=False, fontsize=8, loc="upper right", handlelength=0.8, borderaxespad=0
    )
    figure.supxlabel("Change in error from adapting, in points. Left of 0 is better.", fontsize=10)
    with matplotlib.rc_context({"svg.hashsalt": "cuplot", "svg.fonttype": "none"}):
        figure.savefig(DOCS / "safety.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
