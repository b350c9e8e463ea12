"""Arranging a study's runs into the tables that its file asks for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuplot_plugin.report.rows import Row, Table, label_rows
from cuplot_plugin.sweep.tables import TablePlan


def apply_plans(
    tables: Sequence[Table], plans: Sequence[TablePlan], job_folders: Sequence[Path | None]
) -> list[Table]:
    """Return the planned tables, followed by each of `tables` that has a row in no plan.

    Rows of different streams never share a table, so one plan may give several.
    """
    positions: dict[Path | None, tuple[int, int]] = {
        folder: (table_index, row_index)
        for table_index, table in enumerate(tables)
        for row_index, row in enumerate(table.rows)
        for run in row.runs
        for folder in run.folders
    }
    planned, used = [], set()
    for plan in plans:
        rows_by_table: dict[int, list[Row]] = defaultdict(list)
        for name, jobs in plan.rows.items():
            folders = [job_folders[job] for job in jobs]
            found = sorted({positions[folder] for folder in folders if folder in positions})
            used.update(found)
            for index in {table_index for table_index, _ in found}:
                rows = [tables[index].rows[row] for table, row in found if table == index]
                rows_by_table[index] += _rename_rows(rows, name)
        for index, rows in sorted(rows_by_table.items()):
            planned.append(Table(f"{plan.name}: {tables[index].title}", rows, plan))
    with_unused_rows = sorted({table for table, _ in set(positions.values()) - used})
    return planned + [tables[index] for index in with_unused_rows]


def _rename_rows(rows: list[Row], name: str) -> list[Row]:
    """Return copies of the rows under a study's name. Several keep what tells them apart."""
    rows = [replace(row, name=name) for row in rows]
    label_rows(rows)
    methods_differ = len({row.method for row in rows}) > 1
    for row in rows:
        details = row.details if len(rows) > 1 else []
        if methods_differ:
            details = [("", row.method), *details]
        row.label = row.format_label(name, details)
    return rows
