"""The score over all parameters, beside a plain training step, Opacus and torch.func.

BatchNorm is in eval mode, since the peers cannot take batch statistics.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks._measure import Work, interleaved, parse_arguments, peak_megabytes, print_row
from benchmarks._models import CASES, case_of
from benchmarks._peers import peers
from cuplot_plugin import gradient_distance

_PEERS = ("Opacus", "torch.func")


def main() -> None:
    arguments = parse_arguments(__doc__, list(CASES), {"--alone": "time the layouts, and no peers"})
    if arguments.alone:
        print_row(
            "Model", "Batch", "Step", "Score", "÷", "Contiguous: step", "Score", "÷", header=True
        )
        for name in arguments.models:
            print_row(*_layouts(name, arguments.device, arguments.repeats))
        return
    rows = [_measure(name, arguments.device, arguments.repeats) for name in arguments.models]
    times = ("Model", "Batch", "Step", "Score", *_PEERS, "Score ÷ step", "Faster peer ÷ score")
    memory = ("Model", "Step", "Score", *_PEERS, "Score ÷ step", "The same at 10 × the batch")
    for title, header, at in (("Time", times, 0), ("Peak memory, MB", memory, 1)):
        print(f"\n{title}\n")
        print_row(*header, header=True)
        for row in rows:
            print_row(*row[at])


def _measure(name: str, device: torch.device, repeats: int) -> tuple[list[object], list[object]]:
    torch.manual_seed(0)
    case = case_of(name)
    model = case.build().eval().to(device).to(memory_format=torch.channels_last)
    images = case.images(device)
    labels = torch.randint(10, (len(images),), device=device)
    works = _ours(model, images, labels) | peers(model, images, labels)
    times = interleaved(works, device, repeats)
    if "torch.func" in times:  # timing a wrong answer would be worth nothing
        torch.testing.assert_close(works["score"](), works["torch.func"](), rtol=2e-2, atol=0)
    peaks = {work: peak_megabytes(works[work], device) for work in times}
    large = _ours(model, case.images(device, 10), labels.repeat(10))
    step_large, score_large = (peak_megabytes(work, device) for work in large.values())

    columns, name = ("step", "score", *_PEERS), name.rpartition(":")[2]
    absent = {work: "out of memory" if work in works else "not installed" for work in columns}
    fastest = min((times[peer].median for peer in _PEERS if peer in times), default=float("nan"))
    return [
        name,
        f"{len(images)} × {images.shape[-1]} px",
        *(times.get(work, absent[work]) for work in columns),
        f"{times['score'].median / times['step'].median:.2f}",
        f"{fastest / times['score'].median:.1f}",
    ], [
        name,
        *(f"{peaks[work]:.0f}" if work in peaks else absent[work] for work in columns),
        f"{peaks['score'] / peaks['step']:.2f}",
        f"{score_large / step_large:.2f}",
    ]


def _layouts(name: str, device: torch.device, repeats: int) -> list[object]:
    torch.manual_seed(0)
    case, works = case_of(name), dict[str, Work]()
    images = case.images(device)
    labels = torch.randint(10, (len(images),), device=device)
    for layout in (torch.channels_last, torch.contiguous_format):
        model = case.build().eval().to(device).to(memory_format=layout)
        works |= {f"{key} {layout}": w for key, w in _ours(model, images, labels, layout).items()}
    times = list(interleaved(works, device, repeats).values())
    cells: list[object] = [name, f"{len(images)} × {images.shape[-1]} px"]
    for step, score in (times[:2], times[2:]):
        cells += [step, score, f"{score.median / step.median:.2f}"]
    return cells


def _ours(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    layout: torch.memory_format = torch.channels_last,
) -> dict[str, Work]:
    images = images.contiguous(memory_format=layout)
    losses = partial(F.cross_entropy, target=labels, reduction="none")

    def step() -> None:
        losses(model(images)).mean().backward()
        model.zero_grad()

    return {"step": step, "score": lambda: gradient_distance(model, images, losses)}


if __name__ == "__main__":
    main()
