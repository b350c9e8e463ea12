"""The cost of the score over all parameters, beside a plain training step, Opacus and torch.func.

BatchNorm is in eval mode, since the peers cannot take batch statistics.
"""

import argparse
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks._measure import Work, interleaved, parse_arguments, peak_megabytes, print_table
from benchmarks._models import CASES, case_of
from benchmarks._peers import peers
from cuplot_plugin import gradient_distance

_PEERS = ("Opacus", "torch.func")
_LAYOUTS = {"Channels-last": torch.channels_last, "Contiguous": torch.contiguous_format}
Row = dict[str, object]


def main() -> None:
    arguments = parse_arguments(__doc__, list(CASES), {"--alone": "time the layouts, and no peers"})
    if arguments.alone:
        print_table("Time", (_compare_layouts(name, arguments) for name in arguments.models))
        return
    times, memory = zip(*(_compare_peers(n, arguments) for n in arguments.models), strict=True)
    print_table("Time", times)
    print_table("Peak memory, MB", memory)


def _compare_peers(name: str, arguments: argparse.Namespace) -> tuple[Row, Row]:
    """Return the model's row of times, and its row of peak memory."""
    device = arguments.device
    model, images, labels = _build(name, device, torch.channels_last)
    works = _step_and_score(model, images, labels) | peers(model, images, labels)
    times = interleaved(works, device, arguments.repeats)
    if "torch.func" in times:  # Timing a wrong answer would be worth nothing.
        torch.testing.assert_close(works["Score"](), works["torch.func"](), rtol=2e-2, atol=0)
    peaks = {key: peak_megabytes(works[key], device) for key in times}
    large = _step_and_score(model, torch.cat([images] * 10), labels.repeat(10))
    large_step, large_score = (peak_megabytes(work, device) for work in large.values())

    time_row = _first_cells(name, images)
    memory_row: Row = {"Model": time_row["Model"]}
    for key in ("Step", "Score", *_PEERS):
        if key in times:
            time_row[key], memory_row[key] = times[key], f"{peaks[key]:.0f}"
        else:
            time_row[key] = memory_row[key] = "out of memory" if key in works else "not installed"
    fastest = min((times[peer].median for peer in _PEERS if peer in times), default=float("nan"))
    time_row["Score ÷ step"] = f"{times['Score'].median / times['Step'].median:.2f}"
    time_row["Faster peer ÷ score"] = f"{fastest / times['Score'].median:.1f}"
    memory_row["Score ÷ step"] = f"{peaks['Score'] / peaks['Step']:.2f}"
    memory_row["The same at 10 × the batch"] = f"{large_score / large_step:.2f}"
    return time_row, memory_row


def _compare_layouts(name: str, arguments: argparse.Namespace) -> Row:
    works = {}
    for layout, memory_format in _LAYOUTS.items():
        model, images, labels = _build(name, arguments.device, memory_format)
        for key, work in _step_and_score(model, images, labels).items():
            works[f"{layout}: {key}"] = work
    times, row = interleaved(works, arguments.device, arguments.repeats), _first_cells(name, images)
    for layout in _LAYOUTS:
        step, score = times[f"{layout}: Step"], times[f"{layout}: Score"]
        row |= {f"{layout}: step": step, f"{layout}: score": score}
        row[f"{layout}: ÷"] = f"{score.median / step.median:.2f}"
    return row


def _build(
    name: str, device: torch.device, memory_format: torch.memory_format
) -> tuple[nn.Module, Tensor, Tensor]:
    """Return the model, a batch of images and random labels."""
    torch.manual_seed(0)
    case = case_of(name)
    model = case.build().eval().to(device).to(memory_format=memory_format)
    images = case.images(device).contiguous(memory_format=memory_format)
    return model, images, torch.randint(10, (len(images),), device=device)


def _step_and_score(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Work]:
    loss_fn = partial(F.cross_entropy, target=labels, reduction="none")

    def step() -> None:
        loss_fn(model(images)).mean().backward()
        model.zero_grad()

    return {"Step": step, "Score": lambda: gradient_distance(model, images, loss_fn)}


def _first_cells(name: str, images: Tensor) -> Row:
    return {"Model": name.rpartition(":")[2], "Batch": f"{len(images)} × {images.shape[-1]} px"}


if __name__ == "__main__":
    main()
