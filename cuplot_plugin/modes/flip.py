"""Averaging the logits of an image and of its mirror image, which is not learned from."""

from dataclasses import replace

from torch import Tensor, nn

from cuplot_plugin.base import options
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.blocks.wrappers import MirrorAverage
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import MethodCalls, Mode, Predictor


class FlipAverage(Mode):
    class Options(options.Options):
        node = "TEST"

        flip_average: bool = options.option(
            False, "Predict from the mean of the logits of an image and of its mirror image."
        )

    key = "TEST.FLIP_AVERAGE"
    excludes = ("MODEL.RESET_AFTER_NUM_UPDATES",)  # Some mirror images would come after a reset.

    def forward(self, method: MethodCalls, batch: FiniteBatch) -> BatchResult:
        if batch.images.dim() != 4:
            raise InputError("TEST.FLIP_AVERAGE takes images of shape (n, C, H, W). Unset it.")
        if method.predicts_after:
            result = method.adapt(batch.images, batch.difficulty)
            mirrored_logits = method.predict(batch.images.flip(3))
        else:
            mirrored_logits = method.predict(batch.images.flip(3))
            result = method.adapt(batch.images, batch.difficulty)
        return replace(result, logits=(result.logits + mirrored_logits) / 2)

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        return (predict(images) + predict(images.flip(3))) / 2

    def wrap_export(self, network: nn.Module) -> nn.Module:
        return MirrorAverage(network)
