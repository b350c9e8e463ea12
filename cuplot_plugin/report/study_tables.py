"""Arranging a study's runs into the tables that its file asks for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuplot_plugin.experiment.table_metric import Metric
from cuplot_plugin.report.costs import cost_table
from cuplot_plugin.report.rows import Row, Table, label_rows
from cuplot_plugin.report.settings_table import settings_table
from cuplot_plugin.report.summary import SummaryTable
from cuplot_plugin.sweep.tables import TablePlan


def apply_plans(
    tables: Sequence[Table], plans: Sequence[TablePlan], job_folders: Sequence[Path | None]
) -> tuple[list[Table], list[SummaryTable]]:
    """Return the tables by domain, and the summaries. A table with a row in no plan comes whole.

    Rows of different streams share only a table by settings, so another plan may give several.
    """
    positions: dict[Path | None, tuple[int, int]] = {
        folder: (table_index, row_index)
        for table_index, table in enumerate(tables)
        for row_index, row in enumerate(table.rows)
        for run in row.runs
        for folder in run.folders
    }
    planned, summaries, used = [], [], set()
    for plan in plans:
        every_row: list[Row] = []
        rows_by_table: dict[int, list[Row]] = defaultdict(list)
        for name, jobs in plan.rows.items():
            folders = [job_folders[job] for job in jobs]
            found = sorted({positions[folder] for folder in folders if folder in positions})
            used.update(found)
            for index in sorted({table_index for table_index, _ in found}):
                rows = [tables[index].rows[row] for table, row in found if table == index]
                rows = _rename_rows(rows, name, plan.metric or rows[0].metric)
                rows_by_table[index] += rows
                every_row += rows
        if plan.columns == "settings":
            summaries += [settings_table(every_row, plan.name)] if every_row else []
            continue
        for index, rows in sorted(rows_by_table.items()):
            title = f"{plan.name}: {tables[index].title}"
            table = Table(title, rows, plan, plan.name if len(rows_by_table) == 1 else title)
            if plan.columns == "cost":
                summaries.append(cost_table(table, table.file_name))
            else:
                planned.append(table)
    with_unused_rows = sorted({table for table, _ in set(positions.values()) - used})
    return planned + [tables[index] for index in with_unused_rows], summaries


def _rename_rows(rows: list[Row], name: str, metric: Metric) -> list[Row]:
    """Return copies of the rows under a study's name. Several keep what tells them apart."""
    rows = [replace(row, name=name, metric=metric) for row in rows]
    label_rows(rows)
    methods_differ = len({row.method for row in rows}) > 1
    for row in rows:
        details = row.details if len(rows) > 1 else []
        if methods_differ:
            details = [("", row.method), *details]
        row.label = row.format_label(name, details)
    return rows
