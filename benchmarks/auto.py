"""cuplot_auto's time and memory against Tent's, on real images: its cost depends on the stream.

The arguments are a config's overrides, which name a model, its weights and DATA_DIR.
"""

import copy
import sys
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks._measure import Work, interleaved, peak_megabytes, print_row
from cuplot_plugin import adapt
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment.prepare import prepare

_BATCH, _REPEATS = 64, 3
_BATCHES = {"gaussian_noise": 10, "clean": 4}  # from one probe to the next


def main() -> None:
    print(
        f"{torch.get_num_threads()} threads. Times are in ms, for the batches between two probes."
    )
    print_row("Stream", "Tent", "cuplot_auto", "Time ÷ Tent's", "Memory ÷ Tent's", header=True)
    for domain, count in _BATCHES.items():
        model, batches = _model_and_batches(domain, count * (_REPEATS + 2))
        works = dict[str, Work]()
        for name in ("tent", "cuplot_auto"):
            method = adapt(copy.deepcopy(model), name, channels_last=True)
            rounds = iter([batches[at : at + count] for at in range(0, len(batches), count)])
            works[name] = partial(_next_round, method, rounds)
        tent, auto = interleaved(works, device_of(model), _REPEATS).values()
        tents, autos = (peak_megabytes(work, device_of(model)) for work in works.values())
        print_row(domain, tent, auto, f"{auto.median / tent.median:.2f}", f"{autos / tents:.2f}")


def _model_and_batches(domain: str, count: int) -> tuple[nn.Module, list[Tensor]]:
    overrides = ["CORRUPTION.TYPE", domain, *sys.argv[1:]]
    run = prepare(load_config("cifar100_c/source.yaml", overrides))
    (segment,) = run.segments
    images = torch.stack([segment.samples.read(at) for at in segment.order[: count * _BATCH]])
    return run.method.model, list((images.to(run.device) / 255).split(_BATCH))


def _next_round(method: nn.Module, rounds: Iterator[list[Tensor]]) -> None:
    for images in next(rounds):
        method(images)


if __name__ == "__main__":
    main()
