"""What cuplot_auto does to the first clean images after a shift, and what its export does to them.

In each trial a new session gets 256 corrupted images, and so has never seen a clean one. It then
gets 64 other images, which are clean.
"""

from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from benchmarks._jobs import Job, error, job_from_arguments
from benchmarks._measure import print_table
from cuplot_plugin import adapt

CORRUPTIONS = ("gaussian_noise", "defocus_blur", "fog", "jpeg_compression")
SHIFTED, AFTER = 256, 64


def main() -> None:
    job = job_from_arguments(__doc__, SHIFTED + AFTER)
    title = f"{job.name}: the change in error, as the mean (worst) of {len(CORRUPTIONS)} trials"
    print_table(title, (_trials(job, reference) for reference in (None, job.reference)))


@torch.no_grad()
def _trials(job: Job, reference: Tensor | None) -> dict[str, object]:
    tta, changes = adapt(job.model, reference_images=reference), defaultdict(list)
    for seed, name in enumerate(CORRUPTIONS):
        order = torch.randperm(len(job.labels), generator=torch.Generator().manual_seed(seed))
        clean, labels = job.images[order[:AFTER]], job.labels[order[:AFTER]]
        tta.reset()
        for images in job.corrupted(name)[order[AFTER:]].split(32):
            tta(images)
        state, logits = tta.state_dict(), {"Export": tta.export()(clean)}
        for size in (1, 8):
            tta.load_state_dict(state)
            logits[f"Batch {size}"] = torch.cat([tta(images) for images in clean.split(size)])
        for column, values in logits.items():
            changes[column].append(error(values, labels) - error(job.model(clean), labels))
    cells = {column: f"{fmean(each):+.1f} ({max(each):+.1f})" for column, each in changes.items()}
    return {"Reference": "no" if reference is None else "yes", **dict(sorted(cells.items()))}


if __name__ == "__main__":
    main()
