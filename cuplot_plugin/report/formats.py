"""Tables for the terminal, Markdown and CSV. In each format, users' text stays text."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from cuplot_plugin.base.text import csv_cell, csv_text, printable
from cuplot_plugin.report.protocol import describe_tuning
from cuplot_plugin.report.rendered_table import RenderedTable
from cuplot_plugin.report.statistics import Summary, row_mean
from cuplot_plugin.report.summary import SummaryTable

AnyTable = RenderedTable | SummaryTable
_NAME_COLUMNS = (0, 1)  # These hold a row's number and its label.
_MIN_COLUMNS = 5  # A part of a split table has this many, even if it is then too wide.
_CSV_COLUMNS = (
    *("table", "row", "method", "domain", "error", "std", "seeds", "predicts", "source_data"),
    *("tuning", "data_origin", "wilcoxon", "p", "notes", "difference", "standard_error"),
)


def to_terminal(tables: Sequence[AnyTable], width: int) -> str:
    """Return the tables as plain text. One that is wider than `width` is split by columns."""
    parts = []
    for table in tables:
        parts.append(f"{table.title}\n{textwrap.fill(table.caption, width)}")
        for columns in _split_columns(table, width):
            header = [table.header[column] for column in columns]
            lines = [[line[column] for column in columns] for line in table.lines]
            parts.append(_lay_out(header, lines, "plain"))
        if table.notes:
            parts.append("\n".join(textwrap.fill(note, width) for note in table.notes))
    return "\n\n".join(parts)


def _split_columns(table: AnyTable, width: int) -> Iterator[list[int]]:
    """Yield groups of columns that fit in `width` characters. Each group names the rows again."""
    widths = [
        2 + max(len(title) + 2, *map(len, cells))  # tabulate pads a title by two spaces.
        for title, *cells in zip(table.header, *table.lines, strict=True)
    ]
    group = list(_NAME_COLUMNS)
    for column in range(len(_NAME_COLUMNS), len(widths)):
        if len(group) >= _MIN_COLUMNS and sum(widths[c] for c in [*group, column]) > width:
            yield group
            group = list(_NAME_COLUMNS)
        group.append(column)
    yield group


def _lay_out(header: list[str], lines: list[list[str]], style: str) -> str:
    alignment = ["right"] * len(header)
    alignment[1] = "left"
    return tabulate(lines, header, style, colalign=alignment, disable_numparse=True)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!:@])", r"\\\1", printable(text))


def to_markdown(tables: Sequence[AnyTable]) -> str:
    parts = []
    for table in tables:
        header = [escape_markdown(title) for title in table.header]
        lines = [[escape_markdown(cell) for cell in line] for line in table.lines]
        for line, column in table.best:
            lines[line][column] = f"**{lines[line][column]}**"
        parts += [f"## {escape_markdown(table.title)}", escape_markdown(table.caption)]
        parts.append(_lay_out(header, lines, "pipe"))
        if table.notes:
            parts.append("\n".join(f"- {escape_markdown(note)}" for note in table.notes))
    return "\n\n".join(parts) + "\n"


def to_csv(tables: Sequence[RenderedTable]) -> str:
    """Return a line for each cell, with unrounded numbers. A missing cell has no numbers."""
    lines: list[list[object]] = [
        [tables[0].metric.name if c == "error" else c for c in _CSV_COLUMNS]
    ]
    for table in tables:
        for index in range(len(table.lines)):
            for fields in _csv_lines(table, index):
                lines.append([csv_cell(fields.get(name, "")) for name in _CSV_COLUMNS])
    return csv_text(lines)


def summaries_to_csv(tables: Sequence[SummaryTable]) -> str:
    lines: list[list[object]] = [["table", "row", "method", "column", "value", "std"]]
    for table in tables:
        for number, (row, cells) in enumerate(zip(table.rows, table.numbers, strict=True), 1):
            for column, cell in zip(table.columns, cells, strict=True):
                numbers = [cell.value, cell.deviation] if cell else ["", ""]
                lines.append([*map(csv_cell, [table.title, number, row.label, column]), *numbers])
    return csv_text(lines)


def _csv_lines(table: RenderedTable, index: int) -> Iterator[dict[str, Any]]:
    """Yield the fields for each domain of one row, and then for its mean."""
    row = table.table.rows[index]
    shared = {
        "table": table.title,
        "row": index + 1,
        "method": row.label,
        "predicts": row.record["predict"],
        "source_data": row.record["used_source_data"],
        "tuning": describe_tuning(row),
        "data_origin": row.record["data"]["origin"],
    }
    comparisons: dict[str, Any] = {"notes": " ".join(table.notes)}
    if test := table.tests[index]:
        comparisons |= {"wilcoxon": test.verdict, "p": test.p}
    if gap := table.differences[index]:
        comparisons |= {"difference": gap.mean, "standard_error": gap.standard_error}

    def numbers(cell: Summary | None) -> dict[str, Any]:
        if cell is None:
            return {"seeds": 0}
        return {"error": table.metric.shown(cell.mean), "std": cell.deviation, "seeds": cell.seeds}

    for domain, cell in zip(table.table.columns, table.errors[index], strict=False):
        yield shared | numbers(cell) | {"domain": domain}
    mean = row_mean(row) if row.cells else None
    yield shared | numbers(mean) | comparisons | {"domain": f"mean of {len(row.cells)}"}
