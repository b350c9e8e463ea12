"""The CSV of predictions, and the user's class names for it."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import csv_cell, looks_like_a_formula
from cuplot_plugin.storage.files import write_text


def read_names(path: Path, classes: int) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    names = [line.strip() for line in lines if line.strip()]
    if len(names) != classes:
        raise InputError(
            f"{path} has {len(names)} names, and the model has {classes} classes. Put one name on "
            "each line, in the order of the model's outputs."
        )
    return names


def write_predictions(
    out: Path, paths: Sequence[str], predicted: Tensor, confidences: Tensor, names: Sequence[str]
) -> None:
    text = io.StringIO()
    writer, columns = csv.writer(text), 3 + bool(names)
    writer.writerow(["path", "class", "confidence", "name"][:columns])
    for path, label, chance in zip(paths, predicted.tolist(), confidences.tolist(), strict=True):
        name = csv_cell(names[label]) if names else ""
        answer = ["", "", ""] if math.isnan(chance) else [label, f"{chance:.6f}", name]
        # ./ keeps a spreadsheet from computing the path, which still names the file.
        writer.writerow(["./" * looks_like_a_formula(path) + path, *answer][:columns])
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, text.getvalue(), "surrogateescape")  # a file's name keeps its bytes
