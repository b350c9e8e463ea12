"""The protocol of the host benchmark's leaderboard, and checking a row against it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cuplot_plugin.base.text import format_value
from cuplot_plugin.data.corruptions.registry import BENCHMARK
from cuplot_plugin.report.rows import Row

SEEDS = (1, 2, 3, 4, 5)
_TOLERANCE = 0.2  # The unadapted model's errors may be this many points from the published ones.


@dataclass(frozen=True)
class Board:
    """The leaderboard of one data set."""

    heading: str
    images: int  # Each corruption has this many.
    batch_size: int
    models: dict[str, tuple[str, float]]  # Each MODEL.ARCH has a name and an unadapted error.
    source_errors: Sequence[float] = ()  # Some boards publish that error for each corruption.


BOARDS = {
    "cifar10_c": Board("CIFAR10-C", 10_000, 200, {"Standard": ("WRN-28", 43.5)}),
    "cifar100_c": Board(
        "CIFAR100-C",
        10_000,
        200,
        {"Hendrycks2020AugMix_ResNeXt": ("ResNext-29", 46.4)},
        (73.0, 68.0, 39.4, 29.3, 54.1, 30.8, 28.9, 39.5, 45.8, 50.3, 29.5, 55.1, 37.2, 74.7, 41.2),
    ),
    "imagenet_c": Board(
        "ImageNet-C",
        5000,
        64,
        {
            "resnet50": ("ResNet-50", 82.0),
            "swin_b": ("Swin-b", 64.0),
            "vit_b_16": ("ViT-b-16", 60.2),
        },
    ),
}
_REQUIRED_SETTINGS = {
    "SETTING": "continual",
    "TEST.SPLIT": "test",
    "CORRUPTION.SEVERITY": [5],
    "CORRUPTION.NUM_EX": -1,
    "CORRUPTION.CLASSES": 0,
    "CORRUPTION.JUNK": 0,
    "CORRUPTION.REPEATS": 1,
    "CORRUPTION.IMBALANCE": 1,
    "TEST.BUDGET": 0,
    "TEST.FLIP_AVERAGE": False,
    "MIXED_PRECISION": False,
    "MODEL.EPISODIC": False,
    "MODEL.RESET_AFTER_NUM_UPDATES": 0,
    "CURRICULUM.KNOWN_SHARE": 0,
}


def find_violations(row: Row, rows: Sequence[Row]) -> Iterator[str]:
    """Yield each way in which `row` breaks the protocol. `rows` are all the rows of its table."""
    settings, record = row.settings, row.record
    if (board := BOARDS.get(settings["CORRUPTION.DATASET"])) is None:
        yield f"The leaderboard has no {settings['CORRUPTION.DATASET']}. Use {', '.join(BOARDS)}."
        return
    if settings["MODEL.ARCH"] not in board.models:
        yield f"MODEL.ARCH is {settings['MODEL.ARCH']}. Use {' or '.join(board.models)}."
    for key, wanted in (_REQUIRED_SETTINGS | {"TEST.BATCH_SIZE": board.batch_size}).items():
        if settings.get(key, wanted) != wanted:
            yield f"{key} is {format_value(settings[key])}. Set it to {format_value(wanted)}."
    streams = [run.record["domains"] for run in row.runs]
    if any([domain["name"] for domain in domains] != list(BENCHMARK) for domains in streams):
        yield "The stream is not the 15 corruptions in the host's order. Unset CORRUPTION.TYPE."
    sizes = {domain["samples"] for domains in streams for domain in domains}
    if wrong_sizes := sizes - {board.images}:
        yield f"A corruption has {min(wrong_sizes)} images. It must have {board.images}."
    if not all(run.record["data"]["official"] for run in row.runs):
        yield f"The data is {record['data']['origin']}. Let cuplot download and unpack the release."
    if row.is_oracle:
        yield "The settings were chosen on the test stream. Tune on the held-out corruptions."
    if len({run.record["versions"]["cuplot_plugin"] for run in row.runs}) > 1:
        yield "Its seeds come from different versions of cuplot_plugin. Repeat the older ones."
    if row.method == "source":  # It needs no seeds, since the order of images does not affect it.
        yield from _compare_with_published(row, board)
        return
    if missing := [seed for seed in SEEDS if seed not in row.seeds]:
        yield f"These seeds are missing: {format_value(missing)}. Run them."
    if extra := [seed for seed in row.seeds if seed not in SEEDS]:
        yield f"These seeds are not the protocol's: {format_value(extra)}. Leave their records out."
    unadapted = [other.record for other in rows if other.method == "source"]
    if not any(r["model"] == record["model"] and r["data"] == record["data"] for r in unadapted):
        yield "No run of `source` has the same weights and data, to vouch for them. Add one."


def _compare_with_published(row: Row, board: Board) -> Iterator[str]:
    """Check the unadapted model's errors, since no hashes of the released weights are published."""
    arch, run = row.settings["MODEL.ARCH"], row.runs[0]
    if arch not in board.models or list(run.errors) != [f"{name}5" for name in BENCHMARK]:
        return
    published = {"the mean": board.models[arch][1]}
    published.update(zip(run.errors, board.source_errors, strict=False))
    measured = {"the mean": run.record["mean_error"]} | run.errors
    mismatches = [
        f"{name} is {measured[name]:.2f}, not {error}"
        for name, error in published.items()
        if abs(measured[name] - error) > _TOLERANCE + 1e-9
    ]
    if mismatches:
        yield f"Its errors are not as published: {'; '.join(mismatches)}. Use the released weights."
