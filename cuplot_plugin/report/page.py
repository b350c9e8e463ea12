"""The HTML page: one file, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from cuplot_plugin.report.harm import HarmMap
from cuplot_plugin.report.plots import plots_of
from cuplot_plugin.report.sheet import FACTS, MISSING, Sheet


def page(sheets: Sequence[Sheet], maps: Sequence[HarmMap] = ()) -> str:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    # Dollar signs in names are no formulas. The browser draws the text, so it finds the glyphs.
    style: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        sections = list(map(_section, sheets))
    return template.render(sections=sections, maps=maps, missing=MISSING)


def _section(sheet: Sheet) -> dict[str, Any]:
    plots = [(plot, _encoded(plot.figure)) for plot in plots_of(sheet)]
    end = FACTS + len(sheet.table.columns)  # the summary goes before the domains, to stay in view
    return {
        "sheet": sheet,
        "columns": [*range(FACTS), *range(end, len(sheet.header)), *range(FACTS, end)],
        "plots": plots,
        "has_samples": any(plot.title.startswith("Features") for plot, _ in plots),
    }


def _encoded(figure: Figure) -> str:
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return base64.b64encode(out.getvalue()).decode()
