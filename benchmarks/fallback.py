"""What falling back to the source model does for Tent, which has no guard of its own."""

import warnings

import torch
from torch import Tensor

from benchmarks._jobs import Job, error, job_from_arguments
from benchmarks._measure import print_table
from cuplot_plugin import adapt

IMAGES = 1024


def main() -> None:
    job = job_from_arguments(__doc__, IMAGES)
    by_class, noisy = job.labels.argsort(stable=True), job.corrupted("gaussian_noise")
    streams = {
        "Clean": (job.images, job.labels),
        "Clean, sorted by class": (job.images[by_class], job.labels[by_class]),
        "Noise": (noisy, job.labels),
        "Noise, sorted by class": (noisy[by_class], job.labels[by_class]),
    }
    rows = ({"Stream": name, **_errors(job, *stream)} for name, stream in streams.items())
    print_table(f"{job.name}: error, %", rows)


def _errors(job: Job, images: Tensor, labels: Tensor) -> dict[str, str]:
    errors = {}
    for column, method, fallback in (
        ("Unadapted", "source", False),
        ("Tent", "tent", False),
        ("With fallback", "tent", True),
    ):
        reference = job.reference if fallback else None
        tta = adapt(job.model, method, reference_images=reference, fallback=fallback)
        with warnings.catch_warnings(action="ignore"):
            errors[column] = f"{error(torch.cat([tta(x) for x in images.split(64)]), labels):.1f}"
        tta.unwrap()
    return errors


if __name__ == "__main__":
    main()
