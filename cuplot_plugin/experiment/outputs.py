"""Keeping what the method answered for each sample, and writing it as predictions.npz."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.data.stream import Segment
from cuplot_plugin.experiment.scores import Predictions, score_all, select
from cuplot_plugin.storage.files import replacing

_NOT_YET = -2


class Outputs(nn.Module):
    """The buffers have a row for each sample of the stream, so that a run can save and continue."""

    position: Tensor  # (): the samples done
    prediction: Tensor  # It is −1 where the logits were not finite.
    confidence: Tensor
    nll: Tensor  # This is −log of the probability of the label.
    logits: Tensor  # (samples, c), or (samples, 0) unless they are wanted

    def __init__(self, segments: Sequence[Segment], classes: int, keeps_logits: bool) -> None:
        super().__init__()
        self._segments, count = segments, sum(len(segment.order) for segment in segments)
        self.register_buffer("position", torch.tensor(0))
        self.register_buffer("prediction", torch.full((count,), _NOT_YET, dtype=torch.int32))
        self.register_buffer("confidence", torch.zeros(count))
        self.register_buffer("nll", torch.zeros(count))
        self.register_buffer("logits", torch.zeros(count, classes if keeps_logits else 0))

    def add(self, result: BatchResult, labels: Tensor) -> None:
        rows = slice(int(self.position), int(self.position) + len(labels))
        logits = result.logits.detach().float().cpu()
        log_probs = logits.log_softmax(1).where(result.is_finite[:, None], math.nan)
        self.prediction[rows] = result.predicted.where(result.is_finite, -1)
        self.confidence[rows] = log_probs.amax(1).exp()
        self.nll[rows] = -log_probs.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        if self.logits.numel():
            self.logits[rows] = logits
        self.position += len(labels)

    def is_complete(self) -> bool:
        return bool((self.prediction != _NOT_YET).all())

    def metrics(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return the metrics of the whole stream, and those of each domain."""
        arrays = self._arrays()
        domains = range(len(self._segments))
        return score_all(arrays), [score_all(select(arrays, domain)) for domain in domains]

    def write(self, path: Path) -> None:
        if not self.is_complete():
            path.unlink(missing_ok=True)  # It would be an earlier run's.
            return
        arrays: dict[str, Any] = {"format_version": 1, **self._arrays()}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **arrays)

    def _arrays(self) -> Predictions:
        """Return the arrays that docs/formats.md lists, without the samples that are not scored."""
        segments = self._segments
        parts, indices = zip(*(s.samples.locate(s.order) for s in segments), strict=True)
        arrays = {
            "index": np.concatenate(indices),
            "domain": np.repeat(range(len(segments)), [len(s.order) for s in segments]),
            "part": np.concatenate(parts),
            "label": np.concatenate([s.samples.labels[s.order] for s in segments]),
            "prediction": self.prediction.numpy().astype(np.int64),
            "confidence": self.confidence.numpy(),
            "nll": self.nll.numpy(),
        }
        if self.logits.numel():
            arrays["logits"] = self.logits.numpy()
        return {name: values[arrays["label"] != NO_CLASS] for name, values in arrays.items()}
