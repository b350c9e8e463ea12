"""The sliding window over a stream of single samples."""

from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base import options
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import Inner, Mode, Predictor


class Window(Mode):
    class Options(options.Options):
        node = "TEST"

        window_length: int = options.option(
            1,
            "For batches of one: predict within a window of the last samples, and update each "
            "time that it has been renewed.",
            least=1,
        )

    key, stored_as = "TEST.WINDOW_LENGTH", "_window"
    is_always_stored = outlasts_resets = pools_samples = True
    samples: Tensor  # (at most the length, ...)
    next_slot: Tensor

    def __init__(self, options: Any, device: torch.device) -> None:
        super().__init__(options, device)
        self.register_buffer("samples", torch.empty(0, device=device))
        self.register_buffer("next_slot", torch.tensor(0))

    def forward(self, method: Inner, batch: FiniteBatch) -> Tensor:
        if batch.count > 1:
            return method.learn(batch.images, batch.difficulty)
        if self.samples.shape[1:] != batch.images.shape[1:]:  # a new size starts a new window
            self.samples, self.next_slot = batch.images[:0], torch.zeros_like(self.next_slot)
        slot, kept = int(self.next_slot), self.samples.to(batch.images)
        self.samples = torch.cat([kept[:slot], batch.images, kept[slot + 1 :]])
        self.next_slot.fill_((slot + 1) % self.options.window_length)
        logits = (
            method.predict(self.samples) if self.next_slot else method.learn(self.samples, None)
        )
        method.status.latest.admissions = []  # their rows are not the batch's
        return logits[slot : slot + 1]

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        if len(images) > 1 or self.samples.shape[1:] != images.shape[1:]:
            return predict(images)
        slot, kept = int(self.next_slot), self.samples.to(images)
        return predict(torch.cat([kept[:slot], images, kept[slot + 1 :]]))[slot : slot + 1]
