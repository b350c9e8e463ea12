"""What a session's safeguards cost: a batch of the bare method, which runs use, and of `adapt`."""

import argparse
from functools import partial

import torch

from benchmarks._measure import Work, interleaved, parse_arguments, peak_megabytes, print_table
from benchmarks._models import case_of
from cuplot_plugin import adapt
from cuplot_plugin.core.registry import method_class


def main() -> None:
    arguments = parse_arguments(__doc__, ["resnet50"])
    pairs = [(name, method) for name in arguments.models for method in ("tent", "cuplot")]
    print_table("One batch", (_compare(*pair, arguments) for pair in pairs))


def _compare(name: str, method: str, arguments: argparse.Namespace) -> dict[str, object]:
    torch.manual_seed(0)
    case, device = case_of(name), arguments.device
    images = case.images(device)
    works: dict[str, Work] = {
        "Bare": partial(method_class(method)(case.build().to(device)), images),
        "Session": partial(adapt(case.build().to(device), method), images),
    }
    row: dict[str, object] = {"Model": name, "Method": method}
    for key, timing in interleaved(works, device, arguments.repeats).items():
        row |= {f"{key}: time": timing, f"{key}: MB": f"{peak_megabytes(works[key], device):.0f}"}
    return row


if __name__ == "__main__":
    main()
