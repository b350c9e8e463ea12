"""The two Markdown pages of a bundle: its rows for the leaderboard, and its README."""

from collections import defaultdict
from collections.abc import Sequence

import jinja2

from cuplot_plugin.report.formats import escape_markdown
from cuplot_plugin.report.leaderboard import BOARDS
from cuplot_plugin.report.protocol import describe_tuning, explain_extra_layers
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import row_mean

UNOFFICIAL = "UNOFFICIAL: these runs do not follow the leaderboard's protocol."
_HOST_NAMES = {"source": "Source", "norm_test": "BN-1", "cotta": "CoTTA", "deyo": "DeYO"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cuplot_plugin.report", ""),
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["markdown"] = escape_markdown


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


def render_readme(
    tables: Sequence[Table], problems: list[str], missing_code: list[str], host_commands: list[str]
) -> str:
    """Return the page that says how each row was run, and how to repeat it."""
    return _TEMPLATES.get_template("bundle_readme.md.jinja").render(
        tables=tables,
        problems=problems,
        warning=UNOFFICIAL,
        describe_tuning=describe_tuning,
        extra_layers=explain_extra_layers(row for table in tables for row in table.rows),
        missing_code=missing_code,
        host_commands=host_commands,
    )
