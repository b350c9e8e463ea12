"""The pages: a report's HTML, and a bundle's README and its rows for the leaderboard."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from cuplot_plugin.report.formats import escape_markdown
from cuplot_plugin.report.leaderboard import BOARDS
from cuplot_plugin.report.protocol import describe_tuning, explain_extra_layers
from cuplot_plugin.report.rendered_table import FIRST_DOMAIN, MISSING
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import row_mean

UNOFFICIAL = "UNOFFICIAL: these runs do not follow the leaderboard's protocol."
_MAX_PICTURE_SIDE = 224
_HOST_NAMES = {"source": "Source", "norm_test": "BN-1", "cotta": "CoTTA", "deyo": "DeYO"}


def render_template(name: str, /, **values: Any) -> str:
    """Fill in a template such as "report/page.html". In HTML, every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cuplot_plugin", ""),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"markdown": escape_markdown, "base64_svg": _to_base64_svg}
    templates.filters |= {"tuning": describe_tuning, "explain_layers": explain_extra_layers}
    constants = {"FIRST_DOMAIN": FIRST_DOMAIN, "MISSING": MISSING, "UNOFFICIAL": UNOFFICIAL}
    return templates.get_template(f"{name}.jinja").render(constants | values)


def base64_png(pixels: Tensor) -> str:
    """Encode a small copy of a (3, H, W) image. JPEG would add a corruption of its own."""
    image = to_pil_image(pixels)
    image.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    image.save(out := io.BytesIO(), "png")
    return base64.b64encode(out.getvalue()).decode()


def _to_base64_svg(figure: Figure) -> str:
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # The PDF and the PNG then reuse this layout.
    return base64.b64encode(out.getvalue()).decode()


def render_leaderboard(tables: Sequence[Table], unofficial: bool) -> str:
    """Return lines in the exact form of the host's benchmark.md, with a column for each row."""
    lines = [f"**{UNOFFICIAL}**", ""] if unofficial else []
    for table in tables:
        board = BOARDS.get(table.title)
        lines.append(f"#### {board.heading if board else escape_markdown(table.title)}")
        by_arch: dict[str, list[Row]] = defaultdict(list)
        for row in table.rows:
            by_arch[row.settings["MODEL.ARCH"]].append(row)
        for arch, rows in by_arch.items():
            name = (
                board.models[arch][0] if board and arch in board.models else escape_markdown(arch)
            )
            if unofficial:
                name += " (unofficial)"
            header = ["Architecture", *map(_format_method, rows)]
            for cells in (header, ["---"] * len(header), [name, *map(_format_mean, rows)]):
                lines.append(f"| {' | '.join(cells)} |")
            lines.append("")
    return "\n".join(lines)


def _format_method(row: Row) -> str:
    name = _HOST_NAMES.get(row.method, row.method.upper())
    return escape_markdown(row.format_label(name, row.details))


def _format_mean(row: Row) -> str:
    mean, deviation, _ = row_mean(row)
    return f"{mean:.1f}&plusmn;{deviation:.2f}" if deviation else f"{mean:.1f}"
