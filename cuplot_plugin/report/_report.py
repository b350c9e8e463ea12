"""`cuplot report`: print the tables, and write them in every format."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cuplot_plugin._files import write_text
from cuplot_plugin.report import _formats
from cuplot_plugin.report._page import page
from cuplot_plugin.report._rows import find_runs, tables_of
from cuplot_plugin.report._sheet import sheets_of


def report(
    paths: Sequence[Path], out: Path, accuracy: bool = False, reference: str | None = None
) -> None:
    sheets = sheets_of(tables_of(find_runs(paths)), accuracy, reference)
    print(
        f"\n{_formats.terminal(sheets, shutil.get_terminal_size((120, 0)).columns)}\n", flush=True
    )
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "tables.md", _formats.markdown(sheets))
    write_text(out / "tables.tex", _formats.latex(sheets))
    write_text(out / "tables.csv", _formats.comma_separated(sheets))
    write_text(out / "report.html", page(sheets))
    print(f"tables: {out / 'tables'}.md, .tex and .csv\nreport: {out / 'report.html'}")
