"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.report.figures import paper_style
from cuplot_plugin.report.formats import to_csv, to_markdown, to_terminal
from cuplot_plugin.report.harm import harm_maps, write_harm_tables
from cuplot_plugin.report.pages import render_template
from cuplot_plugin.report.paper import write_for_paper
from cuplot_plugin.report.plots import plot_errors
from cuplot_plugin.report.rendered_table import RenderedTable, check_row_name
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.report.sample_plots import check_features, plot_samples
from cuplot_plugin.report.study_tables import apply_plans
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.tables import TablePlan


def report(
    paths: Sequence[Path],
    out: Path,
    accuracy: bool = False,
    reference: str | None = None,
    features: Sequence[str] | None = None,
    plans: Sequence[TablePlan] = (),
    job_folders: Sequence[Path | None] = (),
) -> None:
    """Report on all the records under `paths`. A study gives its `plans` and its jobs' folders."""
    tables = tables_of(find_runs(paths))
    check_features(tables, features or ())
    if reference is not None:
        check_row_name(tables, reference, "--reference")
    rendered = complete = [RenderedTable(table, accuracy, reference) for table in tables]
    if plans:
        planned = apply_plans(tables, plans, job_folders)
        rendered = [RenderedTable(table, accuracy, reference) for table in planned]
    maps = harm_maps(tables)
    print(f"\n{to_terminal(rendered, shutil.get_terminal_size((120, 0)).columns)}\n", flush=True)
    for harm in maps:
        print(harm.verdict)
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "tables.md", to_markdown(rendered))
    write_text(out / "tables.csv", to_csv(complete))
    if maps:
        write_harm_tables(out, maps)
        print(f"against the unadapted model: {out / 'harm.csv'} and recall.csv")
    with paper_style():
        plots = [[*plot_errors(table), *plot_samples(table.table, features)] for table in rendered]
        page = render_template("report/page.html", tables=rendered, plots=plots, maps=maps)
        write_text(out / "report.html", page)
        write_for_paper(out / "paper", rendered, plots, maps)
    print(f"tables: {out / 'tables'}.md and .csv\nreport: {out / 'report.html'}")
    print(f"for a paper: {out / 'paper'}")
