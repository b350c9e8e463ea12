"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin.report import formats
from cuplot_plugin.report.harm import harm_maps
from cuplot_plugin.report.page import page
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.report.sheet import sheets_of
from cuplot_plugin.storage.files import write_text


def report(
    paths: Sequence[Path], out: Path, accuracy: bool = False, reference: str | None = None
) -> None:
    tables = tables_of(find_runs(paths))
    sheets, maps = sheets_of(tables, accuracy, reference), harm_maps(tables)
    print(f"\n{formats.terminal(sheets, shutil.get_terminal_size((120, 0)).columns)}\n", flush=True)
    for harm in maps:
        print(harm.verdict)
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "tables.md", formats.markdown(sheets))
    write_text(out / "tables.tex", formats.latex(sheets))
    write_text(out / "tables.csv", formats.comma_separated(sheets))
    write_text(out / "report.html", page(sheets, maps))
    print(f"tables: {out / 'tables'}.md, .tex and .csv\nreport: {out / 'report.html'}")
