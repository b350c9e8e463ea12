"""check.html: one file, with no script and nothing to fetch."""

import base64
import io
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cuplot_plugin.base.text import printable
from cuplot_plugin.check.labels import MOST_DISPUTED
from cuplot_plugin.data.samples import FileSamples
from cuplot_plugin.methods.cuplot_auto.detector import SHIFT_THRESHOLD
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.storage.files import write_text

_MOST_CLASSES = 12
_PICTURE_SIDE = 224  # at most


def write_page(path: Path, record: dict[str, Any], images: Path) -> None:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    names, disputes = record["class_names"], record["disputes"][:MOST_DISPUTED]

    def name_of(label: int) -> str:
        return "no number" if label < 0 else names[label] if names else f"class {label}"

    samples = FileSamples(images, [one["path"] for one in disputes], [0] * len(disputes), True)
    frame = Framing(**{key: value for key, value in record["frame"].items() if key != "processor"})
    pictures = [
        _picture(frame(samples.read(at)).movedim(0, 2).numpy()) for at in range(len(disputes))
    ]
    page = environment.from_string(source).render(
        record,
        plot=_shift_plot(record) if record["shift"] else None,
        threshold=SHIFT_THRESHOLD,
        moved=_most_moved(record["candidates"]),
        pictures=list(zip(disputes, pictures, strict=True)),
        name_of=name_of,
        short=lambda config: Path(config).stem if config.startswith("folder/") else config,
        printable=printable,
    )
    write_text(path, page)


def _most_moved(candidates: list[dict[str, Any]]) -> list[tuple[int, list[int]]]:
    """The classes whose counts differ most between candidates, with those counts."""
    counts = [Counter(dict(candidate["class_counts"])) for candidate in candidates]
    rows = [(label, [one[label] for one in counts]) for label in sorted(set().union(*counts))]
    return sorted(rows, key=lambda row: min(row[1]) - max(row[1]))[:_MOST_CLASSES]


def _shift_plot(record: dict[str, Any]) -> str:
    figure = Figure((8, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*record["shift"], strict=True), drawstyle="steps-post", marker=".")
    axes.axhline(SHIFT_THRESHOLD, color="0.4", linestyle="--", linewidth=1)
    axes.set(xlabel="Images", ylabel="Agreement of gradients", xlim=(0, record["checked"] * 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(out.getvalue()).decode()


def _picture(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(out := io.BytesIO(), "png")  # JPEG would add a corruption of its own
    return base64.b64encode(out.getvalue()).decode()
