"""A table as a LaTeX tabular, to \\input into a paper."""

import re

from pylatexenc import latexencode
from tabulate import tabulate

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.names import short_columns, short_label
from cuplot_plugin.report.rendered_table import FIRST_DOMAIN, RenderedTable
from cuplot_plugin.report.rows import NON_LEARNING
from cuplot_plugin.report.statistics import TOO_FEW, Wilcoxon
from cuplot_plugin.report.summary import Number, SummaryTable

_CROWDED = 9  # From this many columns on, they are set closer together.
# A table must compile in any paper, so it uses only characters of LaTeX's default font encoding.
# The encoder gives any other by its number.
_CHARACTERS = {
    code: latex
    for code, latex in latexencode.get_builtin_uni2latex_dict().items()
    if code < 256 and chr(code) not in "ÐðÞþ«»"
}
_CHARACTERS |= {ord("|"): r"\textbar", ord("`"): r"\textasciigrave"}
_CHARACTERS |= {ord("δ"): r"\ensuremath{\delta}", ord("–"): r"\textendash"}
# Braces keep [ and * from being read as options of \\, and -- or '' from becoming ligatures.
_IN_BRACES = [(re.compile(r"[][*]|([-,'])(?=\1)"), r"{\g<0>}")]
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, _IN_BRACES),
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _CHARACTERS),
    ],
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def to_latex(table: RenderedTable | SummaryTable) -> str:
    """Return a booktabs tabular, after comments that give its protocol for the caption."""
    made = _make_columns(table) if isinstance(table, RenderedTable) else _summary_columns(table)
    columns = [(title, cells) for title, cells in made if any(cells)]
    tabular = tabulate(
        zip(*(cells for _, cells in columns), strict=True),
        [title for title, _ in columns],
        "latex_raw",
        colalign=["left"] + ["right"] * (len(columns) - 1),
        disable_numparse=True,
    )
    # tabulate's own booktabs format would escape the markup in the cells.
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        tabular = tabular.replace(r"\hline", rule, 1)
    lines = [f"% {_escape(text)}" for text in (f"{table.title}. {table.caption}", *table.notes)]
    spacing = r"\setlength{\tabcolsep}{3pt}" if len(columns) > _CROWDED else ""
    return "\n".join([*lines, "{" + spacing + "%", tabular + "}", ""])


def _make_columns(table: RenderedTable) -> list[tuple[str, list[str]]]:
    """Return each column's title and cells, in LaTeX."""
    rows, domains, plan = table.table.rows, table.table.columns, table.table.plan
    columns = [("Method", [_escape(short_label(row)) for row in rows])]

    for title in ("Predicts", "Source data"):
        index = table.header.index(title)
        cells = [
            "" if row.method in NON_LEARNING else _escape(line[index])
            for row, line in zip(rows, table.lines, strict=True)
        ]
        if len(set(cells) - {""}) > 1:
            columns.append((title, cells))

    def format_errors(index: int, is_mean: bool) -> list[str]:
        texts = []
        for line, cell in enumerate(errors[index] for errors in table.errors):
            decimals = table.metric.decimals - (not is_mean)
            text = f"{table.metric.shown(cell.mean):.{decimals}f}" if cell else "--"
            if (line, FIRST_DOMAIN + index) in table.best:
                text = rf"\textbf{{{text}}}"
            texts.append(text + _plus_minus(cell.deviation) if cell and is_mean else text)
        return texts

    if plan is None or plan.domains:
        for index, title in enumerate(short_columns(domains)):
            columns.append((_escape(title), format_errors(index, is_mean=False)))
    means = format_errors(len(domains), is_mean=True)
    differences = [
        f"${gap.mean:+.2f}${_plus_minus(gap.standard_error)}" if gap else ""
        for gap in table.differences
    ]
    p_values = [_format_p(test) for test in table.tests]
    return [*columns, ("Mean", means), (r"$\Delta$", differences), ("$p$", p_values)]


def _summary_columns(table: SummaryTable) -> list[tuple[str, list[str]]]:
    def format_cell(number: Number | None, is_bold: bool) -> str:
        if number is None:
            return "--"
        text = number.format(number.value)
        return (rf"\textbf{{{text}}}" if is_bold else text) + _plus_minus(number.deviation)

    columns = [("Method", [*map(_escape, table.short_labels)])]
    for j, title in enumerate(table.columns):
        cells = [format_cell(row[j], (i, j) in table.bold) for i, row in enumerate(table.numbers)]
        columns.append((_escape(title), cells))
    return columns


def _plus_minus(deviation: float | None) -> str:
    return "" if deviation is None else rf"{{\scriptsize$\pm${deviation:.2f}}}"


def _format_p(test: Wilcoxon | None) -> str:
    if test is None or test.verdict == TOO_FEW:
        return ""
    return "$<$0.001" if test.p < 0.001 else f"{test.p:.3f}"


def _escape(text: str) -> str:
    return str(_ENCODER.unicode_to_latex(printable(text)))
