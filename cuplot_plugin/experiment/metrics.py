"""What a run has counted so far. Labels meet predictions here, and go no further."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.status import Admission, BatchResult, Status
from cuplot_plugin.blocks.state import LazyModule
from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.data.stream import Segment

_STRIP_IMAGES = 8
_MAX_CLASSES = 100  # With more, counts by class would make up most of a record.


class Metrics(LazyModule):
    """The counts are buffers, and `totals` is JSON, so that a run can save both and continue."""

    position: Tensor  # (): the batches done, of the whole stream
    counts: Tensor  # (segments, parts, 3): samples, errors and non-finite predictions
    class_counts: Tensor  # (segments, classes, 2): samples and errors; empty with many classes
    collapsed: Tensor  # (segments,)
    batches: Tensor  # (batches, 4): segment, samples, errors and seconds
    stages: Tensor  # (K, 2): admitted samples, and correct pseudo-labels
    strips: Tensor  # (2, m, 3, H, W) uint8: the images of one batch that ranked first and last

    def __init__(self, segments: Sequence[Segment], batch_size: int) -> None:
        super().__init__()
        self._segments = segments
        self.first_batches = [0, *accumulate(len(s.batches(batch_size)) for s in segments)]
        self.totals: dict[str, Any] = dict.fromkeys(
            ("skipped_updates", "unlearned_samples", "resumed", "peak_memory_bytes"), 0
        )
        self.totals |= {"forward_passes": 0, "backward_passes": 0, "clean_errors": []}
        parts = max(len(segment.parts) for segment in segments)
        classes = 1 + max(int(segment.samples.labels.max()) for segment in segments)
        count, classes = len(segments), classes if classes <= _MAX_CLASSES else 0
        self.register_buffer("position", torch.tensor(0))
        self.register_buffer("counts", torch.zeros(count, parts, 3, dtype=torch.long))
        self.register_buffer("class_counts", torch.zeros(count, classes, 2, dtype=torch.long))
        self.register_buffer("collapsed", torch.zeros(count, dtype=torch.bool))
        self.register_buffer("batches", torch.zeros(self.first_batches[-1], 4, dtype=torch.float64))
        self.register_buffer("stages", torch.zeros(0, 2, dtype=torch.long))
        self.register_buffer("strips", torch.zeros(0, dtype=torch.uint8))

    def add_predictions(
        self, segment: int, parts: Tensor, result: BatchResult, labels: Tensor, seconds: float
    ) -> None:
        """Count a batch's errors. `parts` says which part of the segment each sample is from."""
        scored = labels != NO_CLASS
        parts, labels, failed = parts[scored], labels[scored], ~result.is_finite[scored]
        wrong = failed | (result.predicted[scored] != labels)
        rows = torch.stack([torch.ones_like(labels), wrong, failed], 1)
        self.counts[segment].index_add_(0, parts, rows)
        if self.class_counts.numel():
            self.class_counts[segment].index_add_(0, labels, rows[:, :2])
        row = [segment, len(labels), int(wrong.sum()), seconds]
        self.batches[self.position] = torch.tensor(row, dtype=torch.float64)
        self.position += 1

    def add_learning(
        self, segment: int, result: BatchResult, status: Status, labels: Tensor
    ) -> None:
        """Count what the method did with a batch."""
        totals = self.totals
        totals["skipped_updates"] += result.skipped_updates
        totals["unlearned_samples"] += result.too_imbalanced
        totals["score_backends"] = sorted({*totals.get("score_backends", ()), *result.backends})
        self.collapsed[segment] |= status.collapsed
        if status.shift is not None:
            total, count = totals.setdefault("shift", {}).get(str(segment), (0, 0))
            totals["shift"][str(segment)] = total + status.shift * len(labels), count + len(labels)
        new_stages = self.stages.new_zeros(max(0, len(result.admissions) - len(self.stages)), 2)
        self.stages = torch.cat([self.stages, new_stages])
        for row, stage in zip(self.stages, result.admissions, strict=False):
            truth = labels[stage.samples]
            correct = (stage.pseudo_labels == truth)[truth != NO_CLASS]
            row += torch.tensor([len(correct), int(correct.sum())])

    def keep_strips(self, admissions: Sequence[Admission], images: Tensor) -> None:
        if admissions and len(ranking := admissions[0].ranking):
            ranked, count = images[ranking], min(_STRIP_IMAGES, len(ranking) // 2)
            self.strips = (torch.stack([ranked[:count], ranked[-count:]]) * 255).round().byte()

    def domain(self, index: int) -> dict[str, Any]:
        """Return a segment's entry in the record."""
        segment, counts = self._segments[index], self.counts[index]
        domain = _entry(segment.name, segment.severity, counts.sum(0))
        domain["collapsed"] = bool(self.collapsed[index])
        if self.class_counts.numel():
            domain["class_samples"], domain["class_errors"] = self.class_counts[index].T.tolist()
        if segment.parts != [(segment.name, segment.severity)]:
            domain["parts"] = [_entry(*part, counts[i]) for i, part in enumerate(segment.parts)]
        if shift := self.totals.get("shift", {}).get(str(index)):
            domain["shift"] = round(shift[0] / shift[1], 4)
        return domain

    def summary(self) -> dict[str, Any]:
        """Return the fields of the record that this has counted."""
        summary = {
            key: value for key, value in self.totals.items() if key not in ("shift", "clean_errors")
        }
        domains = [self.domain(index) for index in range(len(self._segments))]
        return summary | {"domains": domains, "seconds": round(float(self.batches[:, 3].sum()), 3)}


def _entry(name: str, severity: int, counts: Tensor) -> dict[str, Any]:
    fields = dict(zip(("samples", "errors", "non_finite"), counts.tolist(), strict=True))
    return {"name": name, "severity": severity, **fields}
