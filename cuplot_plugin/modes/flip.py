"""Averaging over an image and its mirror image, which is predicted with it and is not learned."""

from torch import Tensor, nn

from cuplot_plugin.base import options
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import Inner, Mode, Predictor
from cuplot_plugin.parts.plain import Mirrored


class FlipAverage(Mode):
    class Options(options.Options):
        node = "TEST"

        flip_average: bool = options.option(
            False, "Predict from the mean of the logits of an image and of its mirror image."
        )

    key, stored_as = "TEST.FLIP_AVERAGE", "_flip"
    excludes = ("MODEL.RESET_AFTER_NUM_UPDATES",)  # some mirror images would come after a reset

    def forward(self, method: Inner, batch: FiniteBatch) -> Tensor:
        if batch.images.dim() != 4:
            raise InputError("TEST.FLIP_AVERAGE takes images of shape (n, C, H, W). Unset it.")
        mirrored = batch.images.flip(3)
        before = method.predict(mirrored) if method.status.predicts == "before" else None
        logits = method.learn(batch.images, batch.difficulty)
        return (logits + (method.predict(mirrored) if before is None else before)) / 2

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        return (predict(images) + predict(images.flip(3))) / 2

    def round_export(self, network: nn.Module) -> nn.Module:
        return Mirrored(network)
