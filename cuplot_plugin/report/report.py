"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.report.figures import paper_style
from cuplot_plugin.report.formats import to_csv, to_markdown, to_terminal
from cuplot_plugin.report.harm import harm_maps, write_harm_tables
from cuplot_plugin.report.page import render_page
from cuplot_plugin.report.paper import write_for_paper
from cuplot_plugin.report.plots import plot_errors
from cuplot_plugin.report.rendered_table import render_tables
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
    """Report on all the records under `paths`.

    Args:
        paths: Records, or folders that hold records at any depth.
        out: The folder to write to.
        accuracy: Whether to show accuracy in place of error.
        reference: The row that the others are compared with.
        features: The rows whose features are drawn.
        plans: The tables that a study asks for.
        job_folders: The folder of each of that study's jobs, by which `plans` find their rows.
    """
    tables = tables_of(find_runs(paths))
    check_features(tables, features or ())
    rendered = complete = render_tables(tables, accuracy, reference)
    if plans:
        rendered = render_tables(apply_plans(tables, plans, job_folders), accuracy, reference)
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
        write_text(out / "report.html", render_page(rendered, plots, maps))
        write_for_paper(out / "paper", rendered, plots, maps)
    print(f"tables: {out / 'tables'}.md and .csv\nreport: {out / 'report.html'}")
    print(f"for a paper: {out / 'paper'}")
