"""The HTML page, which is one file with no script and nothing to fetch."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cuplot_plugin.report.figures import Plot
from cuplot_plugin.report.harm import HarmMap
from cuplot_plugin.report.rendered_table import FIRST_DOMAIN, MISSING, RenderedTable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cuplot_plugin.report", ""), autoescape=True, trim_blocks=True
)


def render_page(
    tables: Sequence[RenderedTable], plots: Sequence[list[Plot]], maps: Sequence[HarmMap]
) -> str:
    """Return the page. `plots` has a list for each table."""
    sections = list(map(_make_section, tables, plots))
    template = _TEMPLATES.get_template("page.html.jinja")
    return template.render(sections=sections, maps=maps, missing=MISSING)


def _make_section(table: RenderedTable, plots: list[Plot]) -> dict[str, Any]:
    domains = range(FIRST_DOMAIN, FIRST_DOMAIN + len(table.table.columns))
    # The mean and the comparisons go before the domains, so that they stay in view.
    others = [column for column in range(len(table.header)) if column not in domains]
    return {
        "table": table,
        "columns": [*others, *domains],
        "plots": [(plot, _to_base64_svg(plot.figure)) for plot in plots],
        "has_samples": any(plot.shows_samples for plot in plots),
    }


def _to_base64_svg(figure: Figure) -> str:
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # The PDF and the PNG then reuse this layout.
    return base64.b64encode(out.getvalue()).decode()
