"""The HTML page: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cuplot_plugin.report.canvas import Plot
from cuplot_plugin.report.harm import HarmMap
from cuplot_plugin.report.sheet import FACTS, MISSING, Sheet


def page(sheets: Sequence[Sheet], plots: Sequence[list[Plot]], maps: Sequence[HarmMap]) -> str:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(sections=list(map(_section, sheets, plots)), maps=maps, missing=MISSING)


def _section(sheet: Sheet, plots: list[Plot]) -> dict[str, Any]:
    end = FACTS + len(sheet.table.columns)  # the summary goes before the domains, to stay in view
    return {
        "sheet": sheet,
        "columns": [*range(FACTS), *range(end, len(sheet.header)), *range(FACTS, end)],
        "plots": [(plot, _encoded(plot.figure)) for plot in plots],
        "has_samples": any(plot.title.startswith("Features") for plot in plots),
    }


def _encoded(figure: Figure) -> str:
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # its other formats keep this layout
    return base64.b64encode(out.getvalue()).decode()
