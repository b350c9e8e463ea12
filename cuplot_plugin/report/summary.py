"""A table with one number in each cell, such as a cost or a mean over domains."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cuplot_plugin.base.text import printable
from cuplot_plugin.report.names import short_label
from cuplot_plugin.report.rows import Row

DASH = "–"  # This stands for what a record lacks.


class Number(NamedTuple):
    value: float
    decimals: int
    deviation: float | None = None

    def format(self, value: float) -> str:
        return f"{value:,.{self.decimals}f}"

    def __str__(self) -> str:
        spread = "" if self.deviation is None else f" ± {self.format(self.deviation)}"
        return self.format(self.value) + spread


@dataclass
class SummaryTable:
    """It has the attributes of a `RenderedTable` that the formats read."""

    name: str  # This goes into the name of its file.
    title: str
    caption: str
    rows: list[Row]
    columns: list[str]
    numbers: list[list[Number | None]]  # by row, and then by column
    notes: list[str]
    bold: set[tuple[int, int]] = field(default_factory=set)  # These index `numbers`.

    @property
    def header(self) -> list[str]:
        return ["#", "Method", *map(printable, self.columns)]

    @property
    def lines(self) -> list[list[str]]:
        return [
            [str(number), printable(row.label), *(str(cell or DASH) for cell in cells)]
            for number, (row, cells) in enumerate(zip(self.rows, self.numbers, strict=True), 1)
        ]

    @property
    def best(self) -> set[tuple[int, int]]:
        return {(row, column + 2) for row, column in self.bold}

    @property
    def short_labels(self) -> list[str]:
        return [short_label(row) for row in self.rows]
