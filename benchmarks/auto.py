"""cuplot_auto's time, against plain inference and Tent. It depends on the stream, so that is real.

Each session starts afresh, and they take turns at each batch. A trial comes again after every
1,024 images of a domain, so the second 1,024 show what a long stream costs.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks._jobs import Job, job_from_arguments
from benchmarks._measure import print_table, seconds_of
from cuplot_plugin import adapt

HALF, _BATCH_SIZE = 1024, 64


def main() -> None:
    job = job_from_arguments(__doc__, 2 * HALF)
    title = f"{job.name}, {torch.get_num_threads()} threads: the first {HALF} images / the next"
    print_table(title, _rows(job))


def _rows(job: Job) -> Iterator[dict[str, object]]:
    def session(*name: str, **options: object) -> Callable[[Tensor], Tensor]:
        return adapt(copy.deepcopy(job.model), *name, **options)  # type: ignore[arg-type]

    for stream, images in {"Clean": job.images, "Noise": job.corrupted("gaussian_noise")}.items():
        servers: dict[str, Callable[[Tensor], Tensor]] = {
            "plain inference": torch.no_grad()(job.model),
            "Without a reference": session(),
            "With one": session(reference_images=job.reference),
        }
        if stream == "Noise":
            without_learning = session(reference_images=job.reference, norm_rate=0, filter_rate=0)
            servers |= {"Tent": session("tent"), "With one, and no learning": without_learning}
        seconds = _seconds_by_half(servers, images)
        for name in (name for name in servers if name.startswith("With")):
            base = "Tent" if stream == "Noise" and "no learning" not in name else "plain inference"
            first, second = (seconds[name] / seconds[base]).tolist()
            row = {"Stream": stream, "cuplot_auto": name, "Time ÷ that of": base}
            yield row | {"Ratio": f"{first:.2f} / {second:.2f}"}


def _seconds_by_half(
    servers: dict[str, Callable[[Tensor], Tensor]], images: Tensor
) -> dict[str, Tensor]:
    """Return the time of each half of the stream. Too few images are repeated."""
    images = images[torch.arange(2 * HALF) % len(images)]
    seconds = {name: torch.zeros(2) for name in servers}
    for half, part in enumerate(images.contiguous(memory_format=torch.channels_last).split(HALF)):
        for batch in part.split(_BATCH_SIZE):
            for name, serve in servers.items():
                seconds[name][half] += seconds_of(partial(serve, batch), batch.device)
    return seconds


if __name__ == "__main__":
    main()
