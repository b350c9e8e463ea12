"""Making check.html, which is one file with no script and nothing to fetch."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from scipy.ndimage import median_filter
from torch import Tensor

from cuplot_plugin.base.text import printable
from cuplot_plugin.check.answers import class_name
from cuplot_plugin.check.labels import MOST_DISPUTED
from cuplot_plugin.check.recall import ClassRow, rows_of
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.prediction.folder import samples_at
from cuplot_plugin.report.pages import base64_png, render_template
from cuplot_plugin.shift.spectrum import restore

_MAX_CLASSES = 12
_MEDIAN_OF = 33  # images


@dataclass(frozen=True)
class Pictures:
    """The images that the page shows, as the model gets them."""

    by_path: dict[str, Tensor]
    files_sha256: str

    @classmethod
    def read(cls, images: Path, record: dict[str, Any]) -> Self:
        shown = [*record["disputes"][:MOST_DISPUTED], *record["restored"]]
        # A shorter number comes first, so that a video is decoded once.
        paths = sorted({one["path"] for one in shown}, key=lambda path: (len(path), path))
        samples, frame = samples_at(images, paths), Framing.from_note(record["frame"])
        by_path = {path: frame(samples.read(at)) for at, path in enumerate(paths)}
        return cls(by_path, samples.digest(np.arange(len(paths))))


def render_page(record: dict[str, Any], pictures: Pictures) -> str:
    disputes, by_path = record["disputes"][:MOST_DISPUTED], pictures.by_path
    restorations = [
        (
            one["path"],
            base64_png(by_path[one["path"]]),
            _restored(by_path[one["path"]], one["shift"]),
        )
        for one in record["restored"]
    ]
    return render_template(
        "check/page.html",
        **record,
        plot=_distance_plot(record) if record["distances"] else None,
        moved=_most_changed_classes(record),
        by_class=_most_changed_recalls(record),
        usual_recall=dict(record["reference_recall"]),
        pictures=[(dispute, base64_png(by_path[dispute["path"]])) for dispute in disputes],
        restorations=restorations,
        name_of=partial(class_name, record),
        short=lambda config: Path(config).stem if config.startswith("folder/") else config,
        printable=printable,
    )


def _restored(pixels: Tensor, shift: list[list[float]]) -> str:
    return base64_png(restore(pixels[None] / 255, torch.tensor(shift))[0].clamp(0, 1))


def _most_changed_classes(record: dict[str, Any]) -> list[tuple[int, list[int]]]:
    """Return the classes whose counts differ most, with the usual count first if it is known."""
    counts = [Counter(dict(candidate["class_counts"])) for candidate in record["candidates"]]
    if shares := record["reference_shares"]:
        usual = {label: round(share * record["checked"]) for label, share in enumerate(shares)}
        counts.insert(0, Counter(usual))
    rows = [(label, [count[label] for count in counts]) for label in sorted(set().union(*counts))]
    return sorted(rows, key=lambda row: min(row[1]) - max(row[1]))[:_MAX_CLASSES]


def _most_changed_recalls(record: dict[str, Any]) -> list[ClassRow]:
    """Return the classes whose recalls differ most, for their number of images."""
    usual = dict(record["reference_recall"]) if record["all_labelled"] else {}

    def difference(row: ClassRow) -> float:
        found = [*row.found, usual[row.label] * row.images] if row.label in usual else row.found
        return (max(found) - min(found)) / row.images**0.5

    return sorted(rows_of(record), key=difference, reverse=True)[:_MAX_CLASSES]


def _distance_plot(record: dict[str, Any]) -> Figure:
    figure = Figure((8, 2.8), layout="constrained")
    axes = figure.subplots()
    positions, distances = np.array(record["distances"]).T
    distances = distances.clip(0.01)
    axes.scatter(positions, distances, 4, alpha=0.35, linewidths=0, label="An image")
    medians = median_filter(distances, min(_MEDIAN_OF, len(distances)))
    axes.plot(positions, medians, label=f"The median of {_MEDIAN_OF} neighbours")
    axes.axhline(1, color="0.3", linewidth=1, linestyle="--", label="A usual image")
    if any(is_raised for _, is_raised in record["alarms"]):
        ends, are_raised = zip(*record["alarms"], strict=True)
        style: Any = {"color": "C3", "alpha": 0.15, "linewidth": 0, "label": "Alarm"}
        axes.fill_between(
            ends, are_raised, step="post", transform=axes.get_xaxis_transform(), **style
        )
    axes.set(xlabel="Position among the sorted images", ylabel="Distance from usual", yscale="log")
    axes.yaxis.set(
        major_locator=LogLocator(2), major_formatter="{x:g}", minor_locator=NullLocator()
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, markerscale=3)
    return figure
