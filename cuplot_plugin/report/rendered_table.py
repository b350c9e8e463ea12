"""A table as cells and notes of plain text. Each output format only escapes and arranges these."""

from collections import Counter, defaultdict

from cuplot_plugin.base.errors import unknown
from cuplot_plugin.base.text import format_value, printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.report import protocol, statistics
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.report.statistics import MIN_PAIRS, SIGNIFICANCE, TOO_FEW, Summary, row_mean
from cuplot_plugin.report.summary import DASH, Number

MISSING = "missing"
_OF_A_SETTING = ("MODEL.ARCH", "SETTING", "TEST.DELTA_DIRICHLET", "TEST.BATCH_SIZE", "TEST.BUDGET")
_LEADING_COLUMNS = ("#", "Method", "Predicts", "Source data", "Seeds")
FIRST_DOMAIN = len(_LEADING_COLUMNS)  # This is the index of the first column of errors.


class RenderedTable:
    """A table's text, and the numbers behind it, which some formats set in their own way.

    `reference` names the row that the others are compared with. The default is the study's choice,
    or else cuplot.
    """

    def __init__(self, table: Table, reference: str | None = None) -> None:
        rows = table.rows
        self.table, self.metric = table, rows[0].metric
        self.reference = _choose_reference(table, reference)
        self.differences = [statistics.paired_difference(self.reference, r) for r in rows]
        self.tests = [statistics.compare_by_domain(self.reference, row) for row in rows]
        # Each row has its errors by domain, and then its mean, unless it lacks a domain.
        self.errors = [[statistics.summarise_cell(r, name) for name in table.columns] for r in rows]
        for row, cells in zip(rows, self.errors, strict=True):
            cells.append(row_mean(row) if all(cells) else None)

        self.title = printable(table.title)
        what = f"{self.metric.title} in %" if self.metric.unit else self.metric.title
        spread = f"{what[0].upper()}{what[1:]}, mean ± standard deviation over seeds."
        self.caption = printable(f"{spread} {protocol.describe_shared(table)}.")
        self.header = [*_LEADING_COLUMNS, *map(printable, table.columns), "Mean"]
        self.lines = [self._format_row(index) for index in range(len(rows))]
        self.best = self._find_best_cells()
        self.notes = [printable(note) for note in protocol.list_notes(table)]
        if any(DASH in line for line in self.lines):
            self.notes.append(f"{DASH}: the run did not record this, or it was not finite.")
        if self.reference:
            self._add_comparisons(rows.index(self.reference) + 1)

    def _format_row(self, index: int) -> list[str]:
        row = self.table.rows[index]

        def format_cell(cell: Summary) -> str:
            text = str(Number(self.metric.shown(cell.mean), self.metric.decimals, cell.deviation))
            return f"{text} (n={cell.seeds})" if cell.seeds < len(row.seeds) else text

        *cells, full_mean = self.errors[index]
        mean = format_cell(row_mean(row)) if row.cells else DASH
        if full_mean is None and row.cells:
            mean += f" ({len(row.cells)} domains)"
        source_data = "yes" if row.record["used_source_data"] else "no"
        facts = [printable(row.label), row.record["predict"], source_data, str(len(row.seeds))]
        was_run = {column for run in row.runs for column in run.errors}
        texts = [
            format_cell(cell) if cell else DASH if column in was_run else MISSING
            for column, cell in zip(self.table.columns, cells, strict=True)
        ]
        return [str(index + 1), *facts, *texts, mean]

    def _find_best_cells(self) -> set[tuple[int, int]]:
        """Return the (line, column) of each column's best cells. Only like streams compete."""
        rivals: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(self.table.rows):
            rivals[tuple(row.settings.get(key) or None for key in _OF_A_SETTING)].append(index)
        best = set()
        for lines in (lines for lines in rivals.values() if len(lines) > 1):
            for column in range(len(self.errors[0])):
                means = {i: cell.mean for i in lines if (cell := self.errors[i][column])}
                lowest = min(means.values(), default=None)
                best |= {(i, FIRST_DOMAIN + column) for i in means if means[i] == lowest}
        return best

    def _add_comparisons(self, reference_number: int) -> None:
        if any(self.differences):
            self.header.append("Difference")
            for line, gap in zip(self.lines, self.differences, strict=True):
                line.append(f"{gap.mean:+.2f} ± {gap.standard_error:.2f}" if gap else "")
            self.notes.append(
                f"Difference: the row's mean less that of row {reference_number}, paired by seed, "
                "± its standard error."
            )
        if any(test and test.verdict != TOO_FEW for test in self.tests):
            self.header.append("Wilcoxon")
            for line, test in zip(self.lines, self.tests, strict=True):
                line.append(str(test or ""))
            self.notes.append(
                f"Wilcoxon: whether row {reference_number} wins against the row at the "
                f"{SIGNIFICANCE} level, and p; signed ranks, two-sided, paired by domain."
            )
        elif any(self.tests):
            self.notes.append(f"There are {TOO_FEW} for Wilcoxon's test, which needs {MIN_PAIRS}.")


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
    changes = [{(k, format_value(v)) for k, v in changed(row.settings).items()} for row in rows]
    counts = Counter(change for own in changes for change in own)
    # Up to a constant, this sum counts the settings in which a row differs from each other row.
    distances = [(sum(len(rows) - 2 * counts[c] for c in own), len(own)) for own in changes]
    return rows[distances.index(min(distances))]
