"""The tables that a study asks for, from the tables of all its runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuplot_plugin.report.rows import Row, Table, label_rows
from cuplot_plugin.sweep.tables import TablePlan


def chosen_tables(
    tables: Sequence[Table], plans: Sequence[TablePlan], folders: Sequence[Path | None]
) -> list[Table]:
    """`folders` are the jobs'. Rows of unlike streams never share a table, whatever the plan."""
    homes: dict[Path | None, tuple[int, int]] = {
        folder: (at, number)
        for at, table in enumerate(tables)
        for number, row in enumerate(table.rows)
        for run in row.runs
        for folder in run.copies
    }
    chosen, used = [], set()
    for plan in plans:
        by_stream: dict[int, list[Row]] = defaultdict(list)
        for name, jobs in plan.rows.items():
            places = sorted({homes[folders[job]] for job in jobs if folders[job] in homes})
            used |= set(places)
            for at in {at for at, _ in places}:
                rows = [tables[at].rows[number] for table, number in places if table == at]
                by_stream[at] += _named(rows, name)
        chosen += [
            Table(f"{plan.name}: {tables[at].title}", rows, plan)
            for at, rows in sorted(by_stream.items())
        ]
    # No result is hidden: a table with a row that no plan names follows in full.
    return chosen + [
        table
        for at, table in enumerate(tables)
        if any((at, number) not in used for number in range(len(table.rows)))
    ]


def _named(rows: list[Row], name: str) -> list[Row]:
    """Several rows of one name keep what tells them apart."""
    rows = [replace(row, name=name) for row in rows]
    label_rows(rows)
    has_methods = len({row.record["method"] for row in rows}) > 1
    for row in rows:
        details = [("", row.record["method"])] * has_methods + row.details
        row.label = row.labelled(name, details if len(rows) > 1 else [])
    return rows
