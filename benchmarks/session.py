"""What a session's safeguards cost: a batch of the bare method, which runs use, and of `adapt`."""

from functools import partial

import torch

from benchmarks._measure import Work, interleaved, parse_arguments, peak_megabytes, print_row
from benchmarks._models import case_of
from cuplot_plugin import adapt
from cuplot_plugin.core.registry import method_class


def main() -> None:
    arguments = parse_arguments(__doc__, ["resnet50"])
    device = arguments.device
    print_row("Model", "Method", "Bare: time", "MB", "Session: time", "MB", header=True)
    for name in arguments.models:
        case = case_of(name)
        images = case.images(device)
        for method in ("tent", "cuplot"):
            torch.manual_seed(0)
            works: dict[str, Work] = {
                "bare": partial(method_class(method)(case.build().to(device)), images),
                "session": partial(adapt(case.build().to(device), method), images),
            }
            times = interleaved(works, device, arguments.repeats)
            cells = [(times[key], f"{peak_megabytes(works[key], device):.0f}") for key in works]
            print_row(name, method, *cells[0], *cells[1])


if __name__ == "__main__":
    main()
