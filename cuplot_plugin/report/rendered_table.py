"""A table as cells and notes of plain text. Each output format only escapes and arranges these."""

from collections import Counter
from dataclasses import dataclass

from cuplot_plugin.base.errors import unknown
from cuplot_plugin.base.text import printable, shown
from cuplot_plugin.config.build import changed
from cuplot_plugin.report import protocol
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import (
    MIN_PAIRS,
    SIGNIFICANCE,
    TOO_FEW,
    Difference,
    Summary,
    Wilcoxon,
    compare_by_domain,
    paired_difference,
    row_mean,
    summarise_cell,
)

MISSING = "missing"
LEADING_COLUMNS = ("#", "Method", "Predicts", "Source data", "Seeds")
FIRST_DOMAIN = len(LEADING_COLUMNS)  # This is the index of the first column of errors.


@dataclass(frozen=True)
class RenderedTable:
    """A table's text, with the comparisons that some formats set in their own way."""

    table: Table
    accuracy: bool  # Whether it shows accuracy in place of error.
    reference: Row | None
    differences: list[Difference | None]  # Each row has one, and likewise one of `tests`.
    tests: list[Wilcoxon | None]
    title: str
    caption: str
    header: list[str]
    lines: list[list[str]]
    best: set[tuple[int, int]]  # These (line, column) pairs are set in bold.
    notes: list[str]

    def to_metric(self, error: float) -> float:
        """Return an error in percent as the table shows it."""
        return 100 - error if self.accuracy else error


def render_tables(
    tables: list[Table], accuracy: bool, reference: str | None
) -> list[RenderedTable]:
    """Render each table. `reference` is a row's label, method or number, and cuplot by default."""
    if reference is not None:
        check_row_name(tables, reference, "--reference")
    return [_render(table, accuracy, _choose_reference(table, reference)) for table in tables]


def check_row_name(tables: list[Table], name: str, flag: str) -> None:
    """Refuse a value of the command-line `flag` that names a row in none of the tables."""
    if not any(find_rows(table, name) for table in tables):
        rows = [row for table in tables for row in table.rows]
        raise unknown(flag, name, dict.fromkeys(n for row in rows for n in (row.label, row.method)))


def find_rows(table: Table, name: str) -> list[Row]:
    """Return the rows with this name in a study, else this label or number, else this method."""
    by_name = [row for row in table.rows if name and row.name == name]
    by_label = [row for n, row in enumerate(table.rows, start=1) if name in (row.label, str(n))]
    return by_name or by_label or [row for row in table.rows if row.method == name]


def _choose_reference(table: Table, name: str | None) -> Row | None:
    """Return the named row. Of several, it is the one whose settings are closest to the others'."""
    if not name and table.plan:
        name = table.plan.reference
    rows = find_rows(table, name or "cuplot")
    if not rows:
        return None
    changes = [{(k, shown(v)) for k, v in changed(row.settings).items()} for row in rows]
    counts = Counter(change for own in changes for change in own)
    # Up to a constant, this sum counts the settings in which a row differs from each other row.
    distances = [(sum(len(rows) - 2 * counts[c] for c in own), len(own)) for own in changes]
    return rows[distances.index(min(distances))]


def _render(table: Table, accuracy: bool, reference: Row | None) -> RenderedTable:
    header = [*LEADING_COLUMNS, *map(printable, table.columns), "Mean"]
    lines = [
        [str(number), *_format_row(row, table.columns, accuracy)]
        for number, row in enumerate(table.rows, start=1)
    ]
    notes = protocol.list_notes(table)
    reference_number = table.rows.index(reference) + 1 if reference else None

    differences = [paired_difference(reference, row, accuracy) for row in table.rows]
    if any(differences):
        header.append("Difference")
        for line, gap in zip(lines, differences, strict=True):
            line.append(f"{gap.mean:+.2f} ± {gap.standard_error:.2f}" if gap else "")
        notes.append(
            f"Difference: the row's mean less that of row {reference_number}, paired by seed, "
            "± its standard error."
        )

    tests = [compare_by_domain(reference, row) for row in table.rows]
    if any(test and test.verdict != TOO_FEW for test in tests):
        header.append("Wilcoxon")
        for line, test in zip(lines, tests, strict=True):
            line.append(_format_test(test) if test else "")
        notes.append(
            f"Wilcoxon: whether row {reference_number} wins against the row at the "
            f"{SIGNIFICANCE} level, and p; signed ranks, two-sided, paired by domain."
        )
    elif any(tests):
        notes.append(f"There are too few domains for Wilcoxon's test, which needs {MIN_PAIRS}.")

    metric = f"{'Accuracy' if accuracy else 'Error'} in %, mean ± standard deviation over seeds."
    return RenderedTable(
        table,
        accuracy,
        reference,
        differences,
        tests,
        title=printable(table.title),
        caption=printable(f"{metric} {protocol.describe_shared(table)}."),
        header=header,
        lines=lines,
        best=_find_best_cells(table),
        notes=[printable(note) for note in notes],
    )


def _format_row(row: Row, columns: list[str], accuracy: bool) -> list[str]:
    """Return the row's cells, from its label to its mean."""

    def format_cell(cell: Summary | None) -> str:
        if cell is None:
            return MISSING
        text = f"{100 - cell.mean if accuracy else cell.mean:.2f}"
        if cell.deviation is not None:
            text += f" ± {cell.deviation:.2f}"
        if cell.seeds < len(row.seeds):
            text += f" (n={cell.seeds})"
        return text

    mean = format_cell(row_mean(row))
    if len(row.cells) < len(columns):
        mean += f" ({len(row.cells)} domains)"
    source_data = "yes" if row.record["used_source_data"] else "no"
    facts = [printable(row.label), row.record["predict"], source_data, str(len(row.seeds))]
    return [*facts, *(format_cell(summarise_cell(row, column)) for column in columns), mean]


def _format_test(test: Wilcoxon) -> str:
    return TOO_FEW if test.verdict == TOO_FEW else f"{test.verdict} [{test.p:.1e}]"


def _find_best_cells(table: Table) -> set[tuple[int, int]]:
    """Return each column's lowest errors. A mean over only some domains is never the best."""
    if len(table.rows) == 1:
        return set()
    columns = [[summarise_cell(row, name) for row in table.rows] for name in table.columns]
    columns.append(
        [row_mean(row) if len(row.cells) == len(table.columns) else None for row in table.rows]
    )
    best = set()
    for column, cells in enumerate(columns, start=FIRST_DOMAIN):
        lowest = min((cell.mean for cell in cells if cell), default=None)
        best |= {(line, column) for line, cell in enumerate(cells) if cell and cell.mean == lowest}
    return best
