"""Recall by class, since a rare class can be lost with little change in accuracy."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

_MIN_IMAGES = 5  # A class with fewer says nothing.


class ClassRow(NamedTuple):
    label: int
    images: int  # Those of this class that have a label.
    found: list[int]  # Those that each candidate gets right.


def count_found(labels: Sequence[int], predicted: Sequence[Sequence[int]]) -> list[ClassRow]:
    """Count by class. `predicted` has a row for each image, with each candidate's class."""
    rows = []
    for label, images in sorted(Counter(label for label in labels if label >= 0).items()):
        own = [row for true, row in zip(labels, predicted, strict=True) if true == label]
        rows.append(
            ClassRow(label, images, [column.count(label) for column in zip(*own, strict=True)])
        )
    return rows


def rows_of(record: dict[str, Any]) -> list[ClassRow]:
    return [ClassRow(**row) for row in record["recall"]]


def greatest_loss(rows: Sequence[ClassRow], candidate: int) -> ClassRow | None:
    """Return the class of which the candidate loses the largest share, if that is beyond chance."""
    losing = [row for row in rows if _loses(row, candidate)]
    return min(losing, key=lambda row: row.found[candidate] / row.found[0], default=None)


def gives_up_a_rare_class(record: dict[str, Any], candidate: int) -> bool:
    """A class is rare if the unadapted model predicts it for under half of an even share."""
    predicted = Counter(dict(record["candidates"][0]["class_counts"]))
    even_share = record["checked"] / record["classes"]
    rows = rows_of(record)
    return any(_loses(row, candidate) and predicted[row.label] < even_share / 2 for row in rows)


def hardest_hit(record: dict[str, Any]) -> ClassRow | None:
    """Return the class whose recall without adapting is furthest below that on the reference."""
    usual = record["reference_recall"]
    rows = [row for row in rows_of(record) if row.images >= _MIN_IMAGES]
    return min(
        rows,
        key=lambda row: row.found[0] / row.images - dict(usual).get(row.label, 1),
        default=None,
    )


def _loses(row: ClassRow, candidate: int) -> bool:
    lost = row.found[0] - row.found[candidate]
    return lost >= max(_MIN_IMAGES, row.found[0] / 5)
