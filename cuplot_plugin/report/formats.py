"""Sheets for the terminal, Markdown and CSV. In each, users' text stays text."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from cuplot_plugin.base.text import csv_cell, printable
from cuplot_plugin.report import protocol
from cuplot_plugin.report.sheet import NAMING, Sheet
from cuplot_plugin.report.statistics import against, difference, row_mean, summarise


def terminal(sheets: Sequence[Sheet], width: int) -> str:
    parts = []
    for sheet in sheets:
        parts += [f"{sheet.title}\n{textwrap.fill(sheet.caption, width)}"]
        for block in column_blocks(sheet, width):
            lines = [[line[column] for column in block] for line in (sheet.header, *sheet.lines)]
            widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
            padded = (
                [
                    text.ljust(size) if at == 1 else text.rjust(size)
                    for at, (text, size) in enumerate(zip(line, widths, strict=True))
                ]
                for line in lines
            )
            parts.append("\n".join("  ".join(line).rstrip() for line in padded))
        parts += ["\n".join(textwrap.fill(note, width) for note in sheet.notes)] * bool(sheet.notes)
    return "\n\n".join(parts)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!:@])", r"\\\1", printable(text))


def markdown(sheets: Sequence[Sheet]) -> str:
    parts = []
    for sheet in sheets:
        columns = range(len(sheet.header))
        header, *lines = escaped_cells(sheet, columns, markdown_text, "**{}**")
        rule = ["---" if column == 1 else "--:" for column in columns]
        parts += [f"## {markdown_text(sheet.title)}", markdown_text(sheet.caption)]
        parts += ["\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))]
        parts += ["\n".join(f"- {markdown_text(note)}" for note in sheet.notes)] * bool(sheet.notes)
    return "\n\n".join(parts) + "\n"


def comma_separated(sheets: Sequence[Sheet]) -> str:
    """A line for each cell, with its numbers unrounded. A missing cell has none."""
    out = io.StringIO()
    writer = csv.writer(out)
    measure = "accuracy" if sheets[0].accuracy else "error"
    writer.writerow(
        [
            *("table", "row", "method", "domain", measure, "std", "seeds", "predicts"),
            *("source_data", "tuning", "data_origin", "wilcoxon", "p", "notes"),
            *("difference", "standard_error"),
        ]
    )
    for sheet in sheets:
        for number, row in enumerate(sheet.table.rows, start=1):
            record, test = row.record, against(sheet.reference, row)
            gap = difference(sheet.reference, row)
            paired = (-gap[0] if sheet.accuracy else gap[0], gap[1]) if gap else ("", "")
            facts = [
                record["predict"],
                record["used_source_data"],
                protocol.tuning_of(row),
                record["data"]["origin"],
            ]
            cells = [
                (c, c in row.cells and summarise(row.cells[c].values()), [""] * 5)
                for c in sheet.table.columns
            ]
            cells += [
                (
                    f"mean of {len(row.cells)}",
                    row_mean(row),
                    [*(test or ("", "")), " ".join(sheet.notes), *paired],
                )
            ]
            for column, cell, rest in cells:
                figures = (
                    [sheet.value(cell.mean), cell.deviation, cell.seeds] if cell else ["", "", 0]
                )
                writer.writerow(
                    map(csv_cell, [sheet.title, number, row.label, column, *figures, *facts, *rest])
                )
    return out.getvalue()


def escaped_cells(
    sheet: Sheet, columns: Sequence[int], escape: Callable[[str], str], bold: str
) -> list[list[str]]:
    """The header and the lines."""
    return [
        [
            (bold if (at, column) in sheet.best else "{}").format(escape(line[column]))
            for column in columns
        ]
        for at, line in enumerate([sheet.header, *sheet.lines], start=-1)
    ]


def column_blocks(sheet: Sheet, width: int) -> Iterator[list[int]]:
    """The columns, in groups that fit `width` characters. Each group names the rows again."""
    widths = [2 + max(map(len, column)) for column in zip(sheet.header, *sheet.lines, strict=True)]
    block = list(range(NAMING))
    for column in range(NAMING, len(widths)):
        if len(block) > NAMING + 2 and sum(widths[c] for c in block) + widths[column] > width:
            yield block
            block = list(range(NAMING))
        block.append(column)
    yield block
