"""A sliding window, which gives a stream of single samples the statistics of a batch."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base import options
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.blocks.state import SampleBuffer
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import MethodCalls, Mode, Predictor


class SlidingWindow(Mode):
    class Options(options.Options):
        node = "TEST"

        window_length: int = options.option(
            1,
            "For batches of one: predict within a window of the last samples, and update each "
            "time that it has been renewed.",
            least=1,
        )

    key = "TEST.WINDOW_LENGTH"
    survives_resets = pools_samples = True
    since_update: Tensor  # The number of samples that have come since the method last learned.

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.images = SampleBuffer(capacity=options.window_length)
        self.register_buffer("since_update", torch.tensor(0))

    def forward(self, method: MethodCalls, batch: FiniteBatch) -> BatchResult:
        if batch.count > 1:
            return method.adapt(batch.images, batch.difficulty)
        earlier = int(self.since_update) if self.images.matches(batch.images) else 0
        since_update = (earlier + 1) % self.options.window_length
        self.since_update.fill_(since_update)
        self.images.append(batch.images)
        window = self.images.latest()
        if since_update:
            return BatchResult(method.predict(window)[-1:])
        result = method.adapt(window, None)
        # The admissions are dropped, since they refer to the window's rows and not the batch's.
        return replace(result, logits=result.logits[-1:], admissions=())

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        if len(images) > 1:
            return predict(images)
        return predict(self.images.concat(images)[-self.options.window_length :])[-1:]
