"""MEMO (Zhang et al., 2022): for each image, minimise the entropy of its views' mean prediction.

Each image starts from the source model, whatever the batch size, so nothing is kept.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks import (
    BatchNormCall,
    compute_logits,
    entropy,
    intercept_batch_norm,
    use_source_statistics,
)
from cuplot_plugin.blocks.augmix import augmix, padded_crops, resized_crops, view_count_option
from cuplot_plugin.blocks.batch_norm import layers_with_source_statistics
from cuplot_plugin.blocks.views import check_pixels

_SMALL_SIDE = 32  # The released code shifts CIFAR's images, and crops larger ones.


@register_method("memo")
class Memo(Method, predicts="after", defaults={"optim_method": "SGD", "optim_lr": 2.5e-4}):
    class Options(cuplot_plugin.Options):
        n_augmentations: int = view_count_option()
        alpha: float = option(
            0.1,
            "The test image's share in MEMO's BatchNorm statistics. The released value is 1/17.",
            least=0,
            most=1,
            search=[0.0, 0.06, 0.1],
            key="BN.ALPHA",
        )

    def configure_model(self) -> None:
        self.model.eval()
        self.model.requires_grad_()
        use_source_statistics(self.model)

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        check_pixels(images, "MEMO")
        with intercept_batch_norm(layers_with_source_statistics(self.model), self._normalise):
            return torch.cat([self._adapt_to(image) for image in images.split(1)])

    def _adapt_to(self, image: Tensor) -> Tensor:
        """Return the (1, c) logits of a (1, C, H, W) image, and undo what was learned from it."""
        if self.status().predicts == "before":
            return self.predict_as_is(image)
        crops = padded_crops if max(image.shape[2:]) <= _SMALL_SIDE else resized_crops
        with episode(self):
            for _ in range(self.setting("OPTIM.STEPS")):
                views = crops(image[0], self.options.n_augmentations, self.generator)
                logits = compute_logits(self.model, augmix(views, self.generator))
                self.get_updater().step(marginal_entropy(logits))
            return self.predict_as_is(image)

    def _normalise(self, call: BatchNormCall) -> Tensor:
        """Mix the input's statistics into the source's. As released, they pass no gradient."""
        mean, variance = at_least_float32(call.running_mean), at_least_float32(call.running_var)
        if call.input.numel() > call.input.shape[1]:  # One value for a channel has no variance.
            axes = [0, *range(2, call.input.dim())]
            own_variance, own_mean = torch.var_mean(call.input.detach().to(mean.dtype), axes)
            mean = mean.lerp(own_mean, self.options.alpha)
            variance = variance.lerp(own_variance, self.options.alpha)
        return call.normalise(mean, variance)


def marginal_entropy(logits: Tensor) -> Tensor:
    """Return the entropy of the mean of the predictions that (views, c) logits make."""
    log_mean = at_least_float32(logits).log_softmax(1).logsumexp(0) - math.log(len(logits))
    return entropy(log_mean[None])[0]


@contextmanager
def episode(method: Method) -> Iterator[None]:
    """Undo the steps that are taken inside the block.

    Unlike `reset_learning`, this lets the random numbers go on, so each image gets other views.
    """
    updater = method.get_updater()
    originals = [parameter.detach().clone() for parameter in updater.adapted]
    try:
        yield
    finally:
        updater.optimizer.state.clear()  # `forget` would clear float16's loss scale too.
        with torch.no_grad():
            for parameter, original in zip(updater.adapted, originals, strict=True):
                parameter.copy_(original)
