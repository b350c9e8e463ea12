"""Writing the CSV of predictions, and reading the user's class names for it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import csv_cell, csv_text, looks_like_a_formula
from cuplot_plugin.storage.files import write_text


def read_names(path: Path, classes: int) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    names = [_unquoted(line.strip()) for line in lines if line.strip()]
    if len(names) != classes:
        raise InputError(
            f"{path} has {len(names)} names, and the model has {classes} classes. Put one name on "
            "each line, in the order of the model's outputs."
        )
    return names


def _unquoted(line: str) -> str:
    """Remove the quotes that a spreadsheet puts round a name with a comma or a quote in it."""
    if not re.fullmatch(r'"([^"]|"")*"', line):
        return line
    return line[1:-1].replace('""', '"')


def write_predictions(
    out: Path,
    paths: Sequence[str],
    predicted: Tensor,
    confidences: Tensor,
    names: Sequence[str],
    seconds: Sequence[float | None] = (),
) -> None:
    rows: list[Sequence[object]] = [("path", "class", "confidence", "name")]
    for path, label, prob in zip(paths, predicted.tolist(), confidences.tolist(), strict=True):
        row = [path, label, f"{prob:.6f}", names[label] if names else ""]
        rows.append(with_path([path, "", "", ""] if math.isnan(prob) else row))
    rows = rows if names else [row[:3] for row in rows]
    if seconds:  # They are a video's frames.
        times = ("" if time is None else f"{time:.3f}" for time in seconds)
        more = [("frame", "seconds"), *enumerate(times)]
        rows = [[*row, *cells] for row, cells in zip(rows, more, strict=True)]
    write_rows(out, rows)


def with_path(row: Sequence[Any]) -> list[object]:
    """Return safe cells for a row that starts with a path, which must still open its file."""
    path, *rest = row
    return [f"./{path}" if looks_like_a_formula(path) else path, *map(csv_cell, rest)]


def write_rows(out: Path, rows: Sequence[Sequence[object]]) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, csv_text(rows), "surrogateescape")  # A file's name keeps its bytes.
