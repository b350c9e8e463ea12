"""How soon drift is found, and how often in error, beside a Kolmogorov–Smirnov test.

The model runs once on each set of images. Streams are then drawn from its outputs. The KS test is
of the model's confidence and of each value of the signature, with Bonferroni's correction. It has
the same reference, the same windows and the same nominal rate of false alarms as the monitor.
"""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import torch
from scipy.stats import ks_2samp
from torch import Tensor

from benchmarks._jobs import Job, job_from_arguments
from benchmarks._measure import print_table
from benchmarks.recovery import CORRUPTIONS
from cuplot_plugin.monitoring.drift import DriftDetector
from cuplot_plugin.monitoring.monitor import FALSE_ALARM_RATE
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.source_outputs import with_features

POOL, SHIFTED, CLEAN_STREAM = 4000, 384, 200_000  # images
WINDOW, BATCH, TRIALS = 128, 16, 20


class Outputs(NamedTuple):
    signatures: Tensor
    features: Tensor
    logits: Tensor

    def rows(self, index: Tensor) -> "Outputs":
        return Outputs(*(values[index] for values in self))


def main() -> None:
    job = job_from_arguments(__doc__, POOL)
    torch.manual_seed(0)
    reference = Reference.of(job.model, job.reference)
    usual, clean = (_outputs(job, reference, images) for images in (job.reference, job.images))
    rows = (
        {"Stream": name, **_trials(streams, clean, usual, reference)}
        for name, streams in _streams(job, reference, clean)
    )
    print_table(f"{job.name}: {TRIALS} windows of {WINDOW} images, each after as many clean", rows)
    for rate in (FALSE_ALARM_RATE, 1e-3):
        alarms = _count_false_alarms(clean, reference, rate)
        print(f"At the rate {rate}: {alarms} alarms in {CLEAN_STREAM} draws of {len(job.images)}.")


@torch.no_grad()
def _outputs(job: Job, reference: Reference, images: Tensor) -> Outputs:
    images = images.to(job.images)
    logits, features = zip(
        *map(with_features(job.model, images[:2]), images.split(64)), strict=True
    )
    return Outputs(reference.signatures(images), torch.cat(features).cpu(), torch.cat(logits).cpu())


def _draw(outputs: Outputs) -> Outputs:
    return outputs.rows(torch.randperm(len(outputs.logits))[:WINDOW])


def _streams(job: Job, reference: Reference, clean: Outputs) -> Iterator[tuple[str, list[Outputs]]]:
    yield "Clean", [_draw(clean) for _ in range(TRIALS)]
    yield "Clean, with few classes", [_draw(clean.rows(_few_classes(job))) for _ in range(TRIALS)]
    few = job.first(SHIFTED)
    shifts = {name: few.corrupted(name) for name in CORRUPTIONS}
    for name, images in (
        shifts | {"Dark": few.images / 4, "Upside down": few.images.flip(2)}
    ).items():
        outputs = _outputs(job, reference, images)
        yield name, [_draw(outputs) for _ in range(TRIALS)]


def _few_classes(job: Job) -> Tensor:
    """Return the images of as few random classes as fill a window."""
    ranks = torch.randperm(int(job.labels.max()) + 1)[job.labels]
    return (ranks <= ranks.sort().values[:WINDOW][-1]).nonzero()[:, 0]


def _trials(
    windows: list[Outputs], clean: Outputs, usual: Outputs, reference: Reference
) -> dict[str, object]:
    delays, words, mixes = [], [], 0
    for window in windows:
        detector = DriftDetector(FALSE_ALARM_RATE)
        list(_alarms(detector, _draw(clean), reference))
        if any(alarms := list(_alarms(detector, window, reference))):
            delays.append(BATCH * (alarms.index(True) + 1))
        words.append(", ".join(detector.report(reference).changes))
        mixes += detector.report(reference).class_mix_changed
    return {
        "Drifted": len(delays),
        "After images": f"{median(delays):.0f} ({max(delays)})" if delays else "",
        "Class mix changed": mixes,
        "KS test": sum(_ks_test(window, usual) for window in windows),
        "In words": max(words, key=words.count),
    }


def _alarms(detector: DriftDetector, stream: Outputs, reference: Reference) -> Iterator[bool]:
    for batch in torch.arange(len(stream.logits)).split(BATCH):
        detector.update(*stream.rows(batch), reference)
        yield bool(detector.alarm_window)


def _ks_test(window: Outputs, usual: Outputs) -> bool:
    ours, theirs = (
        torch.cat([x.signatures, x.logits.softmax(1).amax(1, keepdim=True)], 1).numpy()
        for x in (window, usual)
    )
    p_values = ks_2samp(ours, theirs).pvalue
    return bool(p_values.min() * len(p_values) < FALSE_ALARM_RATE * WINDOW)


def _count_false_alarms(clean: Outputs, reference: Reference, rate: float) -> int:
    stream = clean.rows(torch.randint(len(clean.logits), (CLEAN_STREAM,)))
    alarms = torch.tensor([False, *_alarms(DriftDetector(rate), stream, reference)])
    return int((alarms[1:] & ~alarms[:-1]).sum())


if __name__ == "__main__":
    main()
