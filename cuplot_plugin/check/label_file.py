"""Writing to_label.csv, and reading it back as people and their spreadsheets fill it in."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.text import csv_cell, csv_text, printable
from cuplot_plugin.check.labels import MAX_REQUESTED, Dispute
from cuplot_plugin.prediction import table

NO_CLASS = -2  # The label for "none". −1 stands for a prediction whose logits were not finite.
_NONE = "none"  # The user writes this if no suggested class is right.


class Row(NamedTuple):
    path: str
    label: str
    number: str  # This is its entry in the column `row`, if that is still there.


def request_file(disputes: Sequence[Dispute], names: Sequence[str]) -> bytes:
    rows: list[Sequence[object]] = [("path", "label", "suggestions", "row")]
    for number, dispute in enumerate(disputes[:MAX_REQUESTED], 1):
        classes = sorted(set(dispute["classes"]) - {-1})  # Sorting hides who predicted what.
        offered = (f"{label}: {names[label]}" if names else str(label) for label in classes)
        rows.append(table.with_path([dispute["path"], "", " | ".join(offered), number]))
    text = csv_text(rows)
    # Without a byte order mark, Excel shows accented letters wrongly.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "surrogateescape")


def filled_rows(path: Path) -> list[Row]:
    """Return the rows that have a label."""
    text = path.read_text("utf-8-sig", "surrogateescape")
    try:
        delimiter = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t").delimiter
        header = [
            cell.strip().lower()
            for cell in next(csv.reader([text.partition("\n")[0]], delimiter=delimiter))
        ]
        header.index("path"), header.index("label")
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{path} has no columns path and label. Keep the first row of to_label.csv, and save "
            "it as CSV in UTF-8."
        ) from error
    rows, line = [], 1
    reader = csv.DictReader(io.StringIO(text), header, restval="", delimiter=delimiter, strict=True)
    try:
        for cells in reader:
            # Only a file's name may span lines. Anywhere else, a quote has swallowed some rows.
            if any("\n" in str(cell) for name, cell in cells.items() if name != "path"):
                raise csv.Error
            rows.append(Row(cells["path"], cells["label"].strip(), cells.get("row", "").strip()))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f'{path} has a stray " in line {line}. Remove it.') from error
    return [row for row in rows[1:] if row.label]


def read_labels(
    path: Path, disputes: Sequence[Dispute], names: Sequence[str], classes: int
) -> dict[str, int]:
    """Return the label of each image that the user has labelled."""
    asked = [dispute["path"] for dispute in disputes[:MAX_REQUESTED]]
    labels: dict[str, int] = {}
    for row in filled_rows(path):
        try:
            image, label = _image_of(row, asked), _class_of(row.label, names, classes)
            if labels.setdefault(image, label) != label:
                raise InputError("it has two labels. Remove one of the rows.")
        except InputError as error:
            raise InputError(f"{path}, at {printable(row.path)}: {error}") from error
    if not labels:
        raise InputError(f"{path} has no labels. Write a class or {_NONE} in its column label.")
    return labels


def _image_of(row: Row, asked: Sequence[str]) -> str:
    """Return the image that a row is for. A spreadsheet may have garbled its accented letters."""
    as_written = {str(table.with_path([path])[0]): path for path in asked}
    as_written |= {path: path for path in asked}
    if image := as_written.get(row.path) or as_written.get(row.path.strip()):
        return image
    similar = {
        as_written[path] for path in as_written if _ascii_part(path) == _ascii_part(row.path)
    }
    if len(similar) > 1:
        similar &= {path for number, path in enumerate(asked, 1) if str(number) == row.number}
    if len(similar) != 1 or min(similar).isascii():
        raise InputError(
            "this check did not ask for that image. Label its to_label.csv, keep all its columns, "
            "and save it as CSV in UTF-8."
        )
    return min(similar)


def _class_of(text: str, names: Sequence[str], classes: int) -> int:
    """Parse a class's name, its index, both as in "3: cat", or "none". It must mean one class."""
    readings = {label for label, name in enumerate(names) if _is_name(text, name)}
    index = re.fullmatch(r"([0-9]{1,9})(?:[.,]0+|: (.*))?", text)
    # An index has no leading zero, so "01" is a name if there is such a class.
    if index and int(index[1]) < classes and not (readings and re.match("0[0-9]", text)):
        label, name = int(index[1]), index[2]
        if name is None or not names or _is_name(name.strip(), names[label]):
            readings.add(label)
        elif not readings:
            raise InputError(
                f"class {label} is {names[label]!r}, and not {name!r}. Write one of them."
            )
    if len(readings) > 1:
        options = " or ".join(f"'{label}: {names[label]}'" for label in sorted(readings)[:3])
        raise InputError(f"{text!r} could mean several classes. Write {options}.")
    if readings or text.casefold() == _NONE:
        return readings.pop() if readings else NO_CLASS
    remedy = f"Write an index from 0 to {classes - 1}, or {_NONE}."
    raise InputError(f"{unknown('class', text, [*names, _NONE])} {remedy}")


def _is_name(text: str, name: str) -> bool:
    """Compare in any case. A spreadsheet also rewrites numbers, such as 01 as 1 or 0.5 as 0,5."""
    spellings = {_folded(name), _folded(str(csv_cell(name)))}
    numbers = [re.fullmatch(r"[0-9]+([.,][0-9]+)?", word) for word in (text, name)]
    if all(numbers) and float(text.replace(",", ".")) == float(name.replace(",", ".")):
        return True
    return _folded(text) in spellings


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _ascii_part(text: str) -> str:
    """Drop what a wrong encoding may have changed. A letter that it lacks becomes a "?"."""
    return re.sub(r"[^ -~]|\?", "", unicodedata.normalize("NFC", text)).strip()
