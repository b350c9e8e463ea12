"""What a run has counted so far. Labels meet predictions here, and go no further."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.status import Admission, BatchResult
from cuplot_plugin.blocks.state import LazyModule
from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.data.stream import Segment

_COUNTS = ("samples", "errors", "non_finite")
_STRIP = 8  # images
_MOST_CLASSES = 100  # With more, counts by class would make up most of a record.


class Tally(LazyModule):
    """All of it is in buffers, so it is saved and restored as a method's state is."""

    position: Tensor  # batches done, of the whole stream
    counts: Tensor  # (segments, parts, 3): `_COUNTS`
    class_counts: Tensor  # (segments, classes, 2): samples and errors; empty with many classes
    collapsed: Tensor  # (segments,)
    batches: Tensor  # (batches, 4): segment, samples, errors, seconds
    stages: Tensor  # (K, 2): samples admitted, and right pseudo-labels
    strips: Tensor  # (2, m, 3, H, W) uint8: the images of one batch that ranked first and last

    def __init__(self, segments: Sequence[Segment], batch_size: int) -> None:
        super().__init__()
        self._segments = segments
        lengths = [len(segment.batches(batch_size)) for segment in segments]
        self.starts = [sum(lengths[:at]) for at in range(len(segments) + 1)]  # in batches
        parts = max(len(segment.parts) for segment in segments)
        self.register_buffer("position", torch.tensor(0))
        self.register_buffer("counts", torch.zeros(len(segments), parts, 3, dtype=torch.long))
        classes = 1 + max(int(segment.samples.labels.max()) for segment in segments)
        shape = len(segments), classes if classes <= _MOST_CLASSES else 0, 2
        self.register_buffer("class_counts", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("collapsed", torch.zeros(len(segments), dtype=torch.bool))
        self.register_buffer("batches", torch.zeros(self.starts[-1], 4, dtype=torch.float64))
        self.register_buffer("stages", torch.zeros(0, 2, dtype=torch.long))
        self.register_buffer("strips", torch.zeros(0, dtype=torch.uint8))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Release 0.1.0 did not count by class, so a run that it began goes on without.
        state_dict.setdefault(f"{prefix}class_counts", self.class_counts[:, :0])
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def count(
        self, at: int, parts: Tensor, outcome: BatchResult, labels: Tensor, seconds: float
    ) -> None:
        """A batch of the `at`-th segment, whose samples come from its `parts`."""
        scored = labels != NO_CLASS
        parts, labels, failed = parts[scored], labels[scored], ~outcome.is_finite[scored]
        wrong = failed | (outcome.predicted[scored] != labels)
        self.counts[at].index_add_(
            0, parts, torch.stack([torch.ones_like(labels), wrong, failed], 1)
        )
        if self.class_counts.numel():
            self.class_counts[at].index_add_(
                0, labels, torch.stack([torch.ones_like(labels), wrong], 1)
            )
        row = [at, len(labels), int(wrong.sum()), seconds]
        self.batches[self.position] = torch.tensor(row, dtype=torch.float64)
        self.position += 1

    def count_stages(self, admissions: Sequence[Admission], labels: Tensor) -> None:
        more = self.stages.new_zeros(max(0, len(admissions) - len(self.stages)), 2)
        self.stages = torch.cat([self.stages, more])
        for row, stage in zip(self.stages, admissions, strict=False):
            truth = labels[stage.samples]
            right = (stage.pseudo_labels == truth)[truth != NO_CLASS]
            row += torch.tensor([len(right), int(right.sum())])

    def keep_strips(self, admissions: Sequence[Admission], images: Tensor) -> None:
        if admissions and len(ranking := admissions[0].ranking):
            ranked, count = images[ranking], min(_STRIP, len(ranking) // 2)
            self.strips = (torch.stack([ranked[:count], ranked[-count:]]) * 255).round().byte()

    def domain(self, at: int) -> dict[str, Any]:
        """The segment's entry in the record."""

        def entry(name: str, severity: int, row: Tensor) -> dict[str, Any]:
            return {
                "name": name,
                "severity": severity,
                **dict(zip(_COUNTS, row.tolist(), strict=True)),
            }

        segment = self._segments[at]
        domain = entry(segment.name, segment.severity, self.counts[at].sum(0))
        domain["collapsed"] = bool(self.collapsed[at])
        if self.class_counts.numel():
            domain["class_samples"], domain["class_errors"] = self.class_counts[at].T.tolist()
        if segment.parts != [(segment.name, segment.severity)]:
            rows = zip(segment.parts, self.counts[at], strict=False)
            domain["parts"] = [entry(*part, row) for part, row in rows]
        return domain
