"""The images to label, and what their labels say of each candidate's gain.

Only an image on which a candidate differs from the unadapted model can change the error. So those
with the most disagreement are all asked for, and the rest are sampled at random.
"""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.text import csv_cell, printable
from cuplot_plugin.prediction import table

MOST_DISPUTED, _MOST_ASKED = 24, 100
_NO_CLASS = -2  # −1 is a prediction that was no number
_NONE = "none"  # of the suggestions: wrong for every candidate
_Z = 1.96


class Dispute(TypedDict):
    path: str
    classes: list[int]  # by candidate; the unadapted model's is first


class Gain(NamedTuple):
    """In points of accuracy, with a 95% interval."""

    estimate: float
    least: float
    most: float


def disputes_among(paths: Sequence[str], predicted: np.ndarray, seed: int) -> list[Dispute]:
    """From (images, candidates) classes. The most disputed come first, and the rest at random."""
    order = np.random.default_rng(seed).permutation(len(paths))
    unequal = (predicted[:, :, None] != predicted[:, None]).sum((1, 2))  # pairs
    order = order[unequal[order] > 0]
    most = order[np.argsort(-unequal[order], kind="stable")[:MOST_DISPUTED]]
    rows = [*most, *order[~np.isin(order, most)]]
    return [{"path": paths[at], "classes": predicted[at].tolist()} for at in rows]


def write_request(path: Path, disputes: Sequence[Dispute], names: Sequence[str]) -> None:
    rows: list[Sequence[object]] = [("path", "label", "suggestions")]
    for dispute in disputes[:_MOST_ASKED]:
        classes = sorted(set(dispute["classes"]) - {-1})  # which does not tell whose they are
        offered = (f"{one}: {names[one]}" if names else str(one) for one in classes)
        rows.append(table.with_path([dispute["path"], "", " | ".join(offered)]))
    table.write_rows(path, rows)


def filled_rows(path: Path) -> list[tuple[str, str]]:
    """Each row's path and label, if it has one."""
    try:
        text = path.read_text("utf-8-sig", "surrogateescape")
        dialect = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t")
        header, *rows = csv.reader(io.StringIO(text), delimiter=dialect.delimiter)
        columns = [[cell.strip().lower() for cell in header].index(c) for c in ("path", "label")]
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{path} has no columns path and label. Keep the first row of to_label.csv, and save "
            "it as CSV in UTF-8."
        ) from error
    cells = ([(row + [""] * len(header))[at] for at in columns] for row in rows)
    return [(image, label.strip()) for image, label in cells if label.strip()]


def read_labels(
    path: Path, disputes: Sequence[Dispute], names: Sequence[str], classes: int
) -> dict[str, int]:
    """By image."""
    asked = {table.with_path([one["path"]])[0]: one["path"] for one in disputes[:_MOST_ASKED]}
    asked |= {image: image for image in asked.values()}
    labels: dict[str, int] = {}
    for written, text in filled_rows(path):
        place = f"{path}, at {printable(written)}"
        if (image := asked.get(written) or asked.get(written.strip())) is None:
            raise InputError(
                f"{place}: this check did not ask for that image. Label its to_label.csv, and "
                "save that as CSV in UTF-8."
            )
        try:
            label = _class_of(text, names, classes)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        if labels.setdefault(image, label) != label:
            raise InputError(f"{place}: it has two labels. Remove one of the rows.")
    if not labels:
        raise InputError(f"{path} has no labels. Write a class or {_NONE} in its column label.")
    return labels


def _class_of(text: str, names: Sequence[str], classes: int) -> int:
    number = re.fullmatch(r"([0-9]{1,9})([.,]0+|: .*)?", text)
    if number and int(number[1]) < classes:
        if ":" not in text and number[1] in names and names[int(number[1])] != number[1]:
            raise InputError(
                f"{number[1]} is one class's index, and another's name. Copy the suggestion whole, "
                f"such as '{names.index(number[1])}: {number[1]}'."
            )
        return int(number[1])
    spelled = [{name.casefold(), str(csv_cell(name)).casefold()} for name in names]
    found = [at for at, spellings in enumerate(spelled) if text.casefold() in spellings]
    if len(found) == 1 or (not found and text.casefold() == _NONE):
        return found[0] if found else _NO_CLASS
    remedy = f"Write an index from 0 to {classes - 1}, or {_NONE}."
    if found:
        raise InputError(f"{len(found)} classes are named {text!r}. {remedy}")
    raise InputError(f"{unknown('class', text, [*names, _NONE])} {remedy}")


def gain(disputes: Sequence[Dispute], labels: Mapping[str, int], at: int, images: int) -> Gain:
    """Of candidate `at` over the unadapted model, on all the images that were checked."""
    total = centre = variance = unseen = 0.0
    for stratum in (disputes[:MOST_DISPUTED], disputes[MOST_DISPUTED:]):
        differing = [one for one in stratum if one["classes"][at] != one["classes"][0]]
        known = [
            (one["classes"], labels[one["path"]]) for one in differing if one["path"] in labels
        ]
        if not known:
            unseen += len(differing)
            continue
        wins, losses = (sum(classes[c] == label for classes, label in known) for c in (at, 0))
        size, count = len(differing), len(known)
        total += size * (wins - losses) / count
        # As Agresti and Coull do: with two wins and two losses added, or a sample that is nearly
        # all alike would seem certain.
        lead = (wins - losses) / (count + 4)
        centre += wins - losses + (size - count) * lead
        spread = (wins + losses + 4) / (count + 4) - lead**2
        variance += size**2 * spread / count * (1 - count / size)
    reach = _Z * math.sqrt(variance) + unseen
    most = sum(one["classes"][at] != one["classes"][0] for one in disputes)
    ends = max(min(centre - reach, total), -most), min(max(centre + reach, total), most)
    return Gain(*(100 * value / images for value in (total, *ends)))
