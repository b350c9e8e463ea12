"""The table of methods by settings. Each column is one model on one stream, with one budget."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.report.costs import mean_of
from cuplot_plugin.report.protocol import explain_extra_layers
from cuplot_plugin.report.rows import NON_LEARNING, Row, label_rows
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.report.streams import (
    STREAM_KEYS,
    describe_domains,
    describe_stream,
    method_key,
    without_inputs,
)
from cuplot_plugin.report.summary import SummaryTable

_BOLD = (
    "Bold is the best of its column, among methods that are alike in when they predict, in source "
    "data, in views and in oracle tuning."
)


def setting_key(row: Row) -> str:
    """Return a text that is equal for rows that had the same model, images and budget."""
    keys = (*STREAM_KEYS, "TEST.BATCH_SIZE", "TEST.BUDGET")
    stream = {key: value for key, value in changed(row.settings).items() if key.startswith(keys)}
    weights = sorted({run.record["model"]["sha256"] for run in row.runs})
    columns = sorted({column for run in row.runs for column in run.errors})
    facts = [stream, row.runs[0].stream, columns, weights, row.record["data"]["origin"]]
    return json.dumps(facts, sort_keys=True)


def settings_table(rows: Sequence[Row], name: str) -> SummaryTable:
    """Arrange the rows. Those that a study has named keep their names, and their order."""
    by_method: dict[tuple[str, str, int], dict[str, Row]] = defaultdict(dict)
    examples: dict[str, Row] = {}
    for row in rows:
        line, column = (row.name, method_key(row.runs[0])), setting_key(row)
        repeat = sum(key[:2] == line and column in cells for key, cells in by_method.items())
        by_method[*line, repeat][column] = row  # Rows that differ in something else stay apart.
        examples.setdefault(column, row)
    methods = _labelled([next(iter(cells.values())) for cells in by_method.values()])
    grid = [[cells.get(column) for column in examples] for cells in by_method.values()]
    metric = rows[0].metric
    notes = [_BOLD, *_describe_protocols(grid), *explain_extra_layers(rows)]
    return SummaryTable(
        name,
        printable(f"Methods by settings: {name}"),
        f"The mean over domains of the {metric.label}, ± its standard deviation over seeds.",
        methods,
        _name_columns(list(examples.values())),
        [[mean_of(row) if row else None for row in line] for line in grid],
        notes,
        {(i, j) for j, column in enumerate(zip(*grid, strict=True)) for i in _winners(column)},
    )


def _labelled(rows: Sequence[Row]) -> list[Row]:
    methods = [replace(row, runs=[without_inputs(row.runs[0])]) for row in rows]
    for name in {method.name for method in methods}:
        label_rows(namesakes := [method for method in methods if method.name == name])
        for method in namesakes if name else ():
            method.label = method.format_label(name, method.details if namesakes[1:] else [])
    return methods


def _name_columns(rows: Sequence[Row]) -> list[str]:
    """Name each column by what the others do not all share with it."""
    phrases = [
        [
            row.settings["CORRUPTION.DATASET"],
            row.settings["MODEL.ARCH"],
            " and ".join(dict.fromkeys(map(describe_domains, row.runs))),
            *describe_stream(row.runs[0]),
        ]
        for row in rows
    ]
    shared = set.intersection(*map(set, phrases))
    names = [", ".join(word for word in own if word not in shared) or "default" for own in phrases]
    return [
        f"{name} ({names[:at].count(name) + 1})" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]


def _protocol(row: Row) -> str:
    words = [f"predict {row.record['predict']} the update"]
    if row.record["used_source_data"]:
        words.append("use source data")
    if row.settings.get("TEST.FLIP_AVERAGE"):
        words.append("average two views")
    if row.is_oracle:
        words.append("were tuned on the test stream")
    return ", and ".join(words)


def _winners(column: Sequence[Row | None]) -> set[int]:
    """Return the best of each protocol. A method that does not learn competes under them all."""
    rows = {index: row for index, row in enumerate(column) if row and row.cells}
    protocols = {_protocol(row) for row in rows.values() if row.method not in NON_LEARNING}
    winners: set[int] = set()
    for protocol in protocols or {""}:
        means = {
            index: row_mean(row).mean
            for index, row in rows.items()
            if row.method in NON_LEARNING or _protocol(row) == protocol
        }
        learners = sum(rows[index].method not in NON_LEARNING for index in means)
        if len(means) > 1 and (learners > 1 or len(protocols) < 2):
            winners |= {index for index, mean in means.items() if mean == min(means.values())}
    return winners


def _describe_protocols(grid: Sequence[Sequence[Row | None]]) -> list[str]:
    lines: dict[str, list[str]] = defaultdict(list)
    for number, line in enumerate(grid, start=1):
        if (row := next(filter(None, line))).method not in NON_LEARNING:
            lines[_protocol(row)].append(str(number))
    notes = [f"These rows {protocol}: {', '.join(rows)}." for protocol, rows in lines.items()]
    return notes if len(notes) > 1 else []
