"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.report import formats, latex
from cuplot_plugin.report.canvas import drawing
from cuplot_plugin.report.chosen import chosen_tables
from cuplot_plugin.report.harm import harm_maps
from cuplot_plugin.report.page import page
from cuplot_plugin.report.paper import write_for_paper
from cuplot_plugin.report.plots import plots_of
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.report.sample_plots import check_features, sample_plots
from cuplot_plugin.report.sheet import sheets_of
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.tables import TablePlan


def report(
    paths: Sequence[Path],
    out: Path,
    accuracy: bool = False,
    reference: str | None = None,
    features: Sequence[str] | None = None,
    plans: Sequence[TablePlan] = (),
    folders: Sequence[Path | None] = (),
) -> None:
    """`features` name rows. `plans` are a study's, and `folders` those of its jobs."""
    tables = tables_of(find_runs(paths))
    check_features(tables, features or ())
    sheets = whole = sheets_of(tables, accuracy, reference)
    if plans:
        sheets = sheets_of(chosen_tables(tables, plans, folders), accuracy, reference)
    maps = harm_maps(tables)
    print(f"\n{formats.terminal(sheets, shutil.get_terminal_size((120, 0)).columns)}\n", flush=True)
    for harm in maps:
        print(harm.verdict)
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "tables.md", formats.markdown(sheets))
    write_text(out / "tables.tex", latex.document(sheets))
    write_text(out / "tables.csv", formats.comma_separated(whole))
    with drawing():
        plots = [[*plots_of(sheet), *sample_plots(sheet, features)] for sheet in sheets]
        write_text(out / "report.html", page(sheets, plots, maps))
        write_for_paper(out / "paper", sheets, plots, maps)
    print(f"tables: {out / 'tables'}.md, .tex and .csv\nreport: {out / 'report.html'}")
    print(f"for a paper: {out / 'paper'}")
