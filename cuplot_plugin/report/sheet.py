"""A table as plain text cells and notes. Each format only escapes and arranges these."""

from collections import Counter
from dataclasses import dataclass

from cuplot_plugin.base.errors import unknown
from cuplot_plugin.base.text import printable, shown
from cuplot_plugin.config.build import changed
from cuplot_plugin.report import protocol
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import (
    FEWEST,
    LEVEL,
    TOO_FEW,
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
    if reference is not None:
        check_row_name(tables, reference, "--reference")
    return [_sheet(table, accuracy, _reference(table, reference)) for table in tables]


def check_row_name(tables: list[Table], name: str, flag: str) -> None:
    if not any(rows_named(table, name) for table in tables):
        rows = [row for table in tables for row in table.rows]
        names = dict.fromkeys(name for row in rows for name in (row.label, row.record["method"]))
        raise unknown(flag, name, names)


def rows_named(table: Table, name: str) -> list[Row]:
    """By a study's name, a label or a number; or else all of a method."""
    named = [row for row in table.rows if name and row.name == name]
    named = named or [row for n, row in enumerate(table.rows, 1) if name in (row.label, str(n))]
    return named or [row for row in table.rows if row.record["method"] == name]


def _reference(table: Table, name: str | None) -> Row | None:
    """Of several rows of one method, the one that the others are variations of."""
    rows = rows_named(table, name or (table.plan and table.plan.reference) or "cuplot")
    changes = [{(k, shown(v)) for k, v in changed(row.settings).items()} for row in rows]
    counts = Counter(change for own in changes for change in own)
    # Σ |own △ other| over the rows, less a constant.
    distances = [(sum(len(rows) - 2 * counts[c] for c in own), len(own)) for own in changes]
    return rows[distances.index(min(distances))] if rows else None


def _sheet(table: Table, accuracy: bool, reference: Row | None) -> Sheet:
    columns, rows = table.columns, table.rows
    tests = [against(reference, row) for row in rows]
    can_tell = any(test and test[0] != TOO_FEW for test in tests)
    gaps, sign = [difference(reference, row) for row in rows], -1 if accuracy else 1
    has_gaps = any(gaps)
    lines, figures = [], []
    for number, (row, gap, test) in enumerate(zip(rows, gaps, tests, strict=True), start=1):
        cells = [summarise(row.cells[c].values()) if c in row.cells else None for c in columns]
        mean, partial = row_mean(row), None in cells
        line = [str(number), printable(row.label), row.record["predict"]]
        line += ["yes" if row.record["used_source_data"] else "no", str(len(row.seeds))]
        line += [_text(cell, len(row.seeds), accuracy) for cell in cells]
        line += [_text(mean, len(row.seeds), accuracy) + f" ({len(row.cells)} domains)" * partial]
        line += [f"{sign * gap[0]:+.2f} ± {gap[1]:.2f}" if gap else ""] * has_gaps
        line += [_verdict(test)] * can_tell
        lines.append(line)
        figures.append([cell and cell.mean for cell in (*cells, None if partial else mean)])
    header = ["#", "Method", "Predicts", "Source data", "Seeds", *map(printable, columns), "Mean"]
    least = [min({*values} - {None}, default=-1) for values in zip(*figures, strict=True)]
    best = {
        (line, FACTS + column)
        for line, values in enumerate(figures)
        for column, value in enumerate(values)
        if len(rows) > 1 and value == least[column]
    }
    notes = [*protocol.differences(table), *protocol.troubles(table)]
    if any(row.is_oracle for row in rows):
        notes.append("[oracle]: the settings were chosen on the stream that they are scored on.")
    if reference and has_gaps:
        header.append("Difference")
        notes.append(
            f"Difference: the row's mean less that of row {rows.index(reference) + 1}, paired by "
            "seed, ± its standard error."
        )
    if any(tests) and not can_tell:
        notes.append(f"There are too few domains for Wilcoxon's test, which needs {FEWEST}.")
    if reference and can_tell:
        header.append("Wilcoxon")
        notes.append(
            f"Wilcoxon: whether row {rows.index(reference) + 1} wins against the row at the "
            f"{LEVEL} level, and p; signed ranks, two-sided, paired by domain."
        )
    measure = f"{'Accuracy' if accuracy else 'Error'} in %, mean ± standard deviation over seeds."
    caption = printable(f"{measure} {protocol.caption(table)}.")
    title, notes = printable(table.title), list(map(printable, notes))
    return Sheet(table, accuracy, reference, title, caption, header, lines, best, notes)


def _verdict(test: tuple[str, float] | None) -> str:
    return "" if test is None else TOO_FEW if test[0] == TOO_FEW else f"{test[0]} [{test[1]:.1e}]"


def _text(cell: Summary | None, seeds: int, accuracy: bool) -> str:
    if cell is None:
        return MISSING
    spread = "" if cell.deviation is None else f" ± {cell.deviation:.2f}"
    fewer = f" (n={cell.seeds})" * (cell.seeds < seeds)
    return f"{100 - cell.mean if accuracy else cell.mean:.2f}{spread}{fewer}"
