"""A table as plain text cells and notes. Each format only escapes and arranges these."""

from dataclasses import dataclass

from cuplot_plugin.base.errors import unknown
from cuplot_plugin.base.text import printable, shown
from cuplot_plugin.config.build import changed
from cuplot_plugin.report import protocol
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import (
    LEVEL,
    Summary,
    against,
    difference,
    row_mean,
    summarise,
)

MISSING = "missing"
NAMING = 2  # the first columns, which say whose row it is
FACTS = 5  # the columns before the domains


@dataclass(frozen=True)
class Sheet:
    table: Table
    accuracy: bool
    reference: Row | None
    title: str
    caption: str
    header: list[str]
    lines: list[list[str]]
    best: set[tuple[int, int]]  # (line, column)
    notes: list[str]

    def value(self, error: float) -> float:
        return 100 - error if self.accuracy else error


def sheets_of(tables: list[Table], accuracy: bool, reference: str | None) -> list[Sheet]:
    """`reference` is a row's label, method or number. By default it is cuplot, if there."""
    rows = [row for table in tables for row in table.rows]
    names = [name for row in rows for name in (row.label, row.record["method"])]
    numbers = [str(n) for table in tables for n in range(1, len(table.rows) + 1)]
    if reference is not None and reference not in names + numbers:
        raise unknown("--reference", reference, dict.fromkeys(names))
    return [_sheet(table, accuracy, _reference(table, reference or "cuplot")) for table in tables]


def _reference(table: Table, name: str) -> Row | None:
    """Of several rows of one method, the one that the others are variations of."""
    named = [row for n, row in enumerate(table.rows, 1) if name in (row.label, str(n))]
    rows = named or [row for row in table.rows if row.record["method"] == name]
    changes = [{(k, shown(v)) for k, v in changed(row.settings).items()} for row in rows]
    distances = [(sum(len(own ^ other) for other in changes), len(own)) for own in changes]
    return rows[distances.index(min(distances))] if rows else None


def _sheet(table: Table, accuracy: bool, reference: Row | None) -> Sheet:
    columns, rows = table.columns, table.rows
    tests = [against(reference, row) for row in rows]
    gaps, sign = [difference(reference, row) for row in rows], -1 if accuracy else 1
    lines, figures = [], []
    for number, (row, gap, test) in enumerate(zip(rows, gaps, tests, strict=True), start=1):
        cells = [summarise(row.cells[c].values()) if c in row.cells else None for c in columns]
        mean, partial = row_mean(row), None in cells
        line = [str(number), printable(row.label), row.record["predict"]]
        line += ["yes" if row.record["used_source_data"] else "no", str(len(row.seeds))]
        line += [_text(cell, len(row.seeds), accuracy) for cell in cells]
        line += [_text(mean, len(row.seeds), accuracy) + f" ({len(row.cells)} domains)" * partial]
        line += [f"{sign * gap[0]:+.2f} ± {gap[1]:.2f}" if gap else ""] * any(gaps)
        line += [f"{test[0]} [{test[1]:.1e}]" if test else ""] * any(tests)
        lines.append(line)
        figures.append([cell and cell.mean for cell in (*cells, None if partial else mean)])
    header = ["#", "Method", "Predicts", "Source data", "Seeds", *map(printable, columns), "Mean"]
    best = {
        (line, FACTS + column)
        for column, values in enumerate(zip(*figures, strict=True))
        for line, value in enumerate(values)
        if len(rows) > 1 and value == min((v for v in values if v is not None), default=-1)
    }
    notes = [*protocol.differences(table), *protocol.troubles(table)]
    if any(row.record["tuning"]["selection"] == "oracle" for row in rows):
        notes.append("[oracle]: the settings were chosen on the stream that they are scored on.")
    if reference and any(gaps):
        header.append("Difference")
        notes.append(
            f"Difference: the row's mean less that of row {rows.index(reference) + 1}, paired by "
            "seed, ± its standard error."
        )
    if reference and any(tests):
        header.append("Wilcoxon")
        notes.append(
            f"Wilcoxon: whether row {rows.index(reference) + 1} wins against the row at the "
            f"{LEVEL} level, and p; signed ranks, two-sided, paired by domain."
        )
    measure = f"{'Accuracy' if accuracy else 'Error'} in %, mean ± standard deviation over seeds."
    caption = printable(f"{measure} {protocol.caption(table)}.")
    title, notes = printable(table.title), list(map(printable, notes))
    return Sheet(table, accuracy, reference, title, caption, header, lines, best, notes)


def _text(cell: Summary | None, seeds: int, accuracy: bool) -> str:
    if cell is None:
        return MISSING
    spread = "" if cell.deviation is None else f" ± {cell.deviation:.2f}"
    fewer = f" (n={cell.seeds})" * (cell.seeds < seeds)
    return f"{100 - cell.mean if accuracy else cell.mean:.2f}{spread}{fewer}"
