"""cuplot_auto's time and memory against Tent's. Its cost depends on the stream, so images are real.

The arguments are a config's overrides, which name a model, its weights and DATA_DIR.
"""

import copy
import sys
from itertools import islice

import torch
from torch import Tensor, nn

from benchmarks._measure import Work, interleaved, peak_megabytes, print_table
from benchmarks._streams import model_and_stream
from cuplot_plugin import adapt
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.config.load import load_config

BATCHES_BETWEEN_PROBES = {"gaussian_noise": 10, "clean": 4}
_REPEATS = 3


def main() -> None:
    title = f"{torch.get_num_threads()} threads. Times are in ms, from one probe to the next."
    print_table(title, (_compare(*item) for item in BATCHES_BETWEEN_PROBES.items()))


def _compare(domain: str, count: int) -> dict[str, object]:
    overrides = ["CORRUPTION.TYPE", domain, "TEST.BATCH_SIZE", "64", *sys.argv[1:]]
    model, stream = model_and_stream(load_config("cifar100_c/source.yaml", overrides))
    # One more round warms up, and another measures memory.
    rounds = [[images for images, _ in islice(stream, count)] for _ in range(_REPEATS + 2)]
    works = {name: _next_round(model, name, rounds) for name in ("tent", "cuplot_auto")}
    tent, auto = interleaved(works, device_of(model), _REPEATS).values()
    tent_memory, auto_memory = (peak_megabytes(work, device_of(model)) for work in works.values())
    row: dict[str, object] = {"Stream": domain, "Tent": tent, "cuplot_auto": auto}
    row["Time ÷ Tent's"] = f"{auto.median / tent.median:.2f}"
    row["Memory ÷ Tent's"] = f"{auto_memory / tent_memory:.2f}"
    return row


def _next_round(model: nn.Module, name: str, rounds: list[list[Tensor]]) -> Work:
    """Return a function that adapts to the next round of batches whenever it is called."""
    tta, remaining = adapt(copy.deepcopy(model), name, channels_last=True), iter(rounds)
    return lambda: [tta(images) for images in next(remaining)]


if __name__ == "__main__":
    main()
