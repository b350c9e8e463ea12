"""Choosing images for the user to label, and estimating each candidate's gain from the labels.

Only an image on which a candidate differs from the unadapted model can change the error. So this
is a stratified sample: it has all the most disputed images, and others at random.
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

MOST_DISPUTED = 24  # The first stratum has so many images.
_MAX_REQUESTED = 100
_NONE = "none"  # The user writes this if no suggested class is right.
_NO_CLASS = -2  # It is the label for that. −1 stands for a prediction whose logits were NaN.
_Z = 1.96


class Dispute(TypedDict):
    path: str
    classes: list[int]  # These are the candidates' predictions, with the unadapted model's first.


class Gain(NamedTuple):
    """A gain in points of accuracy, with its 95% confidence interval."""

    estimate: float
    least: float
    most: float


def disputes_among(paths: Sequence[str], predicted: np.ndarray, seed: int) -> list[Dispute]:
    """Return the images whose (images, candidates) predictions differ, the most disputed first."""
    order = np.random.default_rng(seed).permutation(len(paths))
    differing_pairs = (predicted[:, :, None] != predicted[:, None]).sum((1, 2))
    order = order[differing_pairs[order] > 0]
    top = order[np.argsort(-differing_pairs[order], kind="stable")[:MOST_DISPUTED]]
    rows = [*top, *order[~np.isin(order, top)]]
    return [{"path": paths[at], "classes": predicted[at].tolist()} for at in rows]


def write_request(path: Path, disputes: Sequence[Dispute], names: Sequence[str]) -> None:
    rows: list[Sequence[object]] = [("path", "label", "suggestions")]
    for dispute in disputes[:_MAX_REQUESTED]:
        classes = sorted(set(dispute["classes"]) - {-1})  # Sorting hides who predicted what.
        offered = (f"{label}: {names[label]}" if names else str(label) for label in classes)
        rows.append(table.with_path([dispute["path"], "", " | ".join(offered)]))
    table.write_rows(path, rows)


def filled_rows(path: Path) -> list[tuple[str, str]]:
    """Return the path and the label of each row that has a label."""
    try:
        text = path.read_text("utf-8-sig", "surrogateescape")
        dialect = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t")
        header, *rows = csv.reader(io.StringIO(text), delimiter=dialect.delimiter)
        header = [cell.strip().lower() for cell in header]
        image, label = header.index("path"), header.index("label")
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{path} has no columns path and label. Keep the first row of to_label.csv, and save "
            "it as CSV in UTF-8."
        ) from error
    rows = [row + [""] * len(header) for row in rows]  # A row may lack its last cells.
    return [(row[image], row[label].strip()) for row in rows if row[label].strip()]


def read_labels(
    path: Path, disputes: Sequence[Dispute], names: Sequence[str], classes: int
) -> dict[str, int]:
    """Return the label of each image that the user has labelled."""
    asked = {table.with_path([one["path"]])[0]: one["path"] for one in disputes[:_MAX_REQUESTED]}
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
            label = _parse_label(text, names, classes)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        if labels.setdefault(image, label) != label:
            raise InputError(f"{place}: it has two labels. Remove one of the rows.")
    if not labels:
        raise InputError(f"{path} has no labels. Write a class or {_NONE} in its column label.")
    return labels


def _parse_label(text: str, names: Sequence[str], classes: int) -> int:
    """Parse a label: an index ("3", "3.0" or "3: cat"), a class's name, or "none"."""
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


def gain(disputes: Sequence[Dispute], labels: Mapping[str, int], index: int, images: int) -> Gain:
    """Estimate the gain of candidate `index` over the unadapted model, on all checked `images`."""
    estimate = centre = variance = 0.0
    unlabelled = changed = 0
    for stratum in (disputes[:MOST_DISPUTED], disputes[MOST_DISPUTED:]):
        differing = [d for d in stratum if d["classes"][index] != d["classes"][0]]
        labelled = [d for d in differing if d["path"] in labels]
        size, count = len(differing), len(labelled)
        changed += size
        if not labelled:
            unlabelled += size
            continue
        wins = sum(d["classes"][index] == labels[d["path"]] for d in labelled)
        losses = sum(d["classes"][0] == labels[d["path"]] for d in labelled)
        estimate += size * (wins - losses) / count
        # Like Agresti and Coull, add two wins and two losses. Otherwise a sample that is nearly all
        # wins would seem certain.
        mean = (wins - losses) / (count + 4)
        centre += wins - losses + (size - count) * mean
        sample_variance = (wins + losses + 4) / (count + 4) - mean**2
        variance += size**2 * sample_variance / count * (1 - count / size)
    radius = _Z * math.sqrt(variance) + unlabelled
    # The interval holds the estimate, and cannot exceed the number of changed predictions.
    low = max(min(centre - radius, estimate), -changed)
    high = min(max(centre + radius, estimate), changed)
    return Gain(*(100 * value / images for value in (estimate, low, high)))
