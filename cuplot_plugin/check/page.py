"""Writing check.html, which is one file with no script and nothing to fetch."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from cuplot_plugin.base.text import printable
from cuplot_plugin.check.labels import MOST_DISPUTED
from cuplot_plugin.data.samples import FileSamples
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.report.pages import render_template
from cuplot_plugin.storage.files import write_text

_MAX_CLASSES = 12
_MAX_PICTURE_SIDE = 224


def write_page(path: Path, record: dict[str, Any], images: Path) -> None:
    names, disputes = record["class_names"], record["disputes"][:MOST_DISPUTED]

    def name_of(label: int) -> str:
        if label < 0:
            return "no number"
        return names[label] if names else f"class {label}"

    samples = FileSamples(images, [d["path"] for d in disputes], [0] * len(disputes), True)
    frame = Framing(**{key: value for key, value in record["frame"].items() if key != "processor"})
    page = render_template(
        "check/page.html",
        **record,
        plot=_shift_plot(record) if record["shift"] else None,
        moved=_most_changed_classes(record["candidates"]),
        pictures=[(d, _base64_png(frame(samples.read(i)))) for i, d in enumerate(disputes)],
        name_of=name_of,
        short=lambda config: Path(config).stem if config.startswith("folder/") else config,
        printable=printable,
    )
    write_text(path, page)


def _most_changed_classes(candidates: list[dict[str, Any]]) -> list[tuple[int, list[int]]]:
    """Return the classes whose counts differ most between candidates, with those counts."""
    counts = [Counter(dict(candidate["class_counts"])) for candidate in candidates]
    rows = [(label, [count[label] for count in counts]) for label in sorted(set().union(*counts))]
    return sorted(rows, key=lambda row: min(row[1]) - max(row[1]))[:_MAX_CLASSES]


def _shift_plot(record: dict[str, Any]) -> Figure:
    figure = Figure((8, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*record["shift"], strict=True), drawstyle="steps-post", marker=".")
    axes.axhline(0, color="0.4", linewidth=1)
    axes.set(xlabel="Images", ylabel="Shift", xlim=(0, record["checked"] * 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _base64_png(pixels: Tensor) -> str:
    image = to_pil_image(pixels)
    image.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    image.save(out := io.BytesIO(), "png")  # JPEG would add a corruption of its own.
    return base64.b64encode(out.getvalue()).decode()
