"""Sheets in LaTeX: a document with everything, and a tabular to \\input into a paper."""

import re
from collections.abc import Sequence

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.formats import column_blocks, escaped_cells
from cuplot_plugin.report.names import short_columns, short_labels
from cuplot_plugin.report.sheet import FACTS, NAMING, Sheet
from cuplot_plugin.report.statistics import TOO_FEW, against, difference, row_mean, summarise

_WIDTH = 330  # characters, which a landscape page still shows legibly
_CROWDED = 9  # columns, from which they stand closer
_ESCAPES = {
    **{char: "\\" + char for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # options of \\
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\symbol{34}",
    "±": r"$\pm$",
    # The default font encoding lacks these.
    **{char: rf"\textless{{}}U+{ord(char):04X}\textgreater{{}}" for char in "ÐðÞþ"},
}


def document(sheets: Sequence[Sheet]) -> str:
    """A whole document. Its table environments need booktabs and graphicx."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[landscape,margin=15mm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
    ]
    for sheet in sheets:
        for block in column_blocks(sheet, _WIDTH):
            header, *rows = (
                " & ".join(line) + r" \\"
                for line in escaped_cells(sheet, block, _text, r"\textbf{{{}}}")
            )
            lines += [
                r"\begin{table}[ht]",
                rf"\caption{{{_text(f'{sheet.title}. {sheet.caption}')}}}",
                r"\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{rl{'r' * (len(block) - NAMING)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"),
                r"\par\smallskip\raggedright\footnotesize",
                *(_text(note) + r"\par" for note in sheet.notes),
                r"\end{table}",
                r"\clearpage",
            ]
    return "\n".join([*lines, r"\end{document}", ""])


def fragment(sheet: Sheet) -> str:
    """One tabular, which needs booktabs. Its protocol comes first, as comments for the caption."""
    columns = {name: cells for name, cells in _columns(sheet) if any(cells)}
    names = list(map(_text, short_labels(sheet.table.rows)))
    header, *lines = (
        " & ".join(line) + r" \\"
        for line in [["Method", *columns], *zip(names, *columns.values(), strict=True)]
    )
    comments = [f"% {_text(text)}" for text in (f"{sheet.title}. {sheet.caption}", *sheet.notes)]
    return "\n".join(
        [
            *comments,
            "{" + r"\setlength{\tabcolsep}{3pt}" * (len(columns) >= _CROWDED) + "%",
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
            *(r"\toprule", header, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}}", ""),
        ]
    )


def _columns(sheet: Sheet) -> list[tuple[str, list[str]]]:
    """Timing and source data have a column only where the rows that adapt differ in them."""
    table, rows, sign = sheet.table, sheet.table.rows, -1 if sheet.accuracy else 1
    columns = []
    for at in range(NAMING, FACTS - 1):
        pairs = zip(rows, sheet.lines, strict=True)
        cells = [
            line[at] * (r.record["method"] not in ("source", "norm_test")) for r, line in pairs
        ]
        columns += [(sheet.header[at], cells)] * (len({*cells} - {""}) > 1)

    def figure(line: int, at: int, error: float, digits: int) -> str:
        text = f"{sheet.value(error):.{digits}f}"
        return rf"\textbf{{{text}}}" if (line, FACTS + at) in sheet.best else text

    shown = table.columns if table.plan is None or table.plan.domains else []
    for at, (column, name) in enumerate(zip(shown, short_columns(shown), strict=True)):
        cells = [
            figure(line, at, summarise(row.cells[column].values()).mean, 1)
            if column in row.cells
            else "--"
            for line, row in enumerate(rows)
        ]
        columns.append((f"{{{_text(name)}}}" if name == "Mean" else _text(name), cells))
    means = [
        figure(line, len(table.columns), mean.mean, 2) + _spread(mean.deviation)
        if len(row.cells) == len(table.columns)
        else "--"  # a mean of some domains would pass for one of all
        for line, (row, mean) in enumerate(zip(rows, map(row_mean, rows), strict=True))
    ]
    gaps = [difference(sheet.reference, row) for row in rows]
    tests = [against(sheet.reference, row) for row in rows]
    return [
        *columns,
        ("Mean", means),
        (r"$\Delta$", [f"${sign * gap[0]:+.2f}${_spread(gap[1])}" if gap else "" for gap in gaps]),
        ("$p$", [_p_value(test[1]) if test and test[0] != TOO_FEW else "" for test in tests]),
    ]


def _spread(deviation: float | None) -> str:
    return "" if deviation is None else rf"{{\scriptsize$\pm${deviation:.2f}}}"


def _p_value(p: float) -> str:
    return "$<$0.001" if p < 0.001 else f"{p:.3f}"


def _text(text: str) -> str:
    """pdfLaTeX knows the Latin-1 letters. Any other character is given by its number."""
    known = "".join(
        char
        if char.isascii() or char in _ESCAPES or ("À" <= char <= "ÿ" and char.isalpha())
        else f"<U+{ord(char):04X}>"
        for char in printable(text)
    )
    escaped = "".join(_ESCAPES.get(char, char) for char in known)
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # which would be ligatures
