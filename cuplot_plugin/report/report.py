"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.experiment.table_metric import ERROR, Metric
from cuplot_plugin.report.costs import cost_table
from cuplot_plugin.report.figures import paper_style
from cuplot_plugin.report.formats import summaries_to_csv, to_csv, to_markdown, to_terminal
from cuplot_plugin.report.harm import HARM_FILES, harm_maps, write_harm_tables
from cuplot_plugin.report.pages import render_template
from cuplot_plugin.report.paper import write_for_paper
from cuplot_plugin.report.plots import plot_errors
from cuplot_plugin.report.rendered_table import RenderedTable, check_row_name
from cuplot_plugin.report.rows import Table, find_runs, tables_of
from cuplot_plugin.report.sample_plots import check_features, plot_samples
from cuplot_plugin.report.settings_table import setting_key, settings_table
from cuplot_plugin.report.study_tables import apply_plans
from cuplot_plugin.report.summary import SummaryTable
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.tables import TablePlan


def report(
    paths: Sequence[Path],
    out: Path,
    metric: Metric = ERROR,
    reference: str | None = None,
    features: Sequence[str] | None = None,
    plans: Sequence[TablePlan] = (),
    job_folders: Sequence[Path | None] = (),
) -> None:
    """Report on all the records under `paths`. A study gives its `plans` and its jobs' folders."""
    tables = [table.with_metric(metric) for table in tables_of(find_runs(paths))]
    check_features(tables, features or ())
    if reference is not None:
        check_row_name(tables, reference, "--reference")
    shown, summaries = apply_plans(tables, plans, job_folders)
    rendered = [RenderedTable(table, reference) for table in shown]
    summaries += [] if plans else _settings_tables(tables)
    width, maps = shutil.get_terminal_size((120, 0)).columns, harm_maps(tables)
    print(f"\n{to_terminal([*rendered, *summaries], width)}\n", flush=True)
    for harm in maps:
        print(harm.verdict)
    if not any(plan.columns == "cost" for plan in plans):
        summaries += [cost_table(table, f"{table.file_name}-cost") for table in shown]

    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "tables.md", to_markdown([*rendered, *summaries]))
    write_text(out / "tables.csv", to_csv([RenderedTable(table, reference) for table in tables]))
    write_text(out / "summaries.csv", summaries_to_csv(summaries))
    if maps:
        write_harm_tables(out, maps)
        print(f"against the unadapted model: {out / 'harm.csv'} and recall.csv")
    for name in () if maps else HARM_FILES:
        (out / name).unlink(missing_ok=True)
    with paper_style():
        plots = [[*plot_errors(table), *plot_samples(table.table, features)] for table in rendered]
        values = {"tables": rendered, "summaries": summaries, "plots": plots, "maps": maps}
        write_text(out / "report.html", render_template("report/page.html", **values))
        write_for_paper(out / "paper", rendered, summaries, plots, maps)
    print(f"tables: {out / 'tables'}.md and .csv\nreport: {out / 'report.html'}")
    print(f"for a paper: {out / 'paper'}")


def _settings_tables(tables: Sequence[Table]) -> list[SummaryTable]:
    """Return a table for each data set that was run in more than one setting."""
    rows, summaries = [row for table in tables for row in table.rows], []
    for name in sorted({row.settings["CORRUPTION.DATASET"] for row in rows}):
        own = [row for row in rows if row.settings["CORRUPTION.DATASET"] == name]
        if len({setting_key(row) for row in own}) > 1:
            summaries.append(settings_table(own, f"{name}-settings"))
    return summaries
