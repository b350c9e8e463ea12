"""The temporal prior's gain on runs of one class, and its harm to a lone image of another.

The prior acts on outputs alone, so cuplot_auto's logits are replayed in each order.
"""

import torch
from torch import Tensor, nn

from benchmarks._jobs import Job, error, job_from_arguments
from benchmarks._measure import print_table
from cuplot_plugin import adapt

_RUN, _RUNS, _BEFORE_A_LONE_IMAGE = 10, 400, 20


def main() -> None:
    job = job_from_arguments(__doc__, 2000)
    streams = {"Clean": job.images, "Noise": job.corrupted("gaussian_noise")}
    title = f"{job.name}: the error without the prior → with it"
    print_table(title, ({"Images": name} | _compare(job, x) for name, x in streams.items()))


def _compare(job: Job, images: Tensor) -> dict[str, object]:
    tta = adapt(job.model, reference_images=job.reference)
    logits, labels = torch.cat([tta(batch).cpu() for batch in images.split(64)]), job.labels
    torch.manual_seed(0)
    with_lone = _runs(labels, _BEFORE_A_LONE_IMAGE + _RUN)
    for run in with_lone:
        others = (labels != labels[run[0]]).nonzero()[:, 0]
        run[_BEFORE_A_LONE_IMAGE] = others[torch.randint(len(others), ())]
    orders: dict[str, tuple[Tensor, slice | int]] = {
        "Shuffled": (torch.arange(len(labels))[:, None], slice(None)),
        f"Runs of {_RUN}": (_runs(labels, _RUN), slice(None)),
        "A lone image": (with_lone, _BEFORE_A_LONE_IMAGE),
    }
    row: dict[str, object] = {}
    for name, (order, scored) in orders.items():
        with_prior = adapt(nn.Identity(), "source", temporal=True)(logits[order.flatten()])
        after = with_prior.unflatten(0, order.shape)[:, scored].flatten(0, -2)
        rows = order[:, scored].flatten()
        row[name] = f"{error(logits[rows], labels[rows]):.1f} → {error(after, labels[rows]):.1f}"
    return row


def _runs(labels: Tensor, length: int) -> Tensor:
    """Return the (runs, length) indices of images. An image comes twice only in a small class."""
    runs = []
    for label in labels[torch.randint(len(labels), (_RUNS,))]:
        members = (labels == label).nonzero()[:, 0]
        runs.append(members[torch.randperm(len(members))][torch.arange(length) % len(members)])
    return torch.stack(runs)


if __name__ == "__main__":
    main()
