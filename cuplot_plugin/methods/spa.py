"""SPA (Niu et al., 2025): train two degraded views to match the intact image's prediction.

It is written from a description of the method, since the authors' code is not for commercial use.
"""

from typing import Any

import torch
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of, to_device
from cuplot_plugin.blocks import LazyBuffer, cross_entropy, entropy
from cuplot_plugin.blocks.predictor import Predictor
from cuplot_plugin.blocks.views import check_pixels

_LOW_FREQUENCIES = 0.2  # The central part of the spectrum has this share of each side.
_NOISE_STEP = 0.01  # After each batch, a patch's share of noise moves this far up the loss.
_OPTIMISER = {"optim_method": "SGD", "optim_lr": 0.01, "optim_nesterov": False}


@register_method("spa")
class Spa(Method, defaults=_OPTIMISER):
    class Options(cuplot_plugin.Options):
        mask_ratio: float = option(
            0.2,
            "The chance that the first view loses each of the low frequencies.",
            least=0,
            most=1,
            search=[0.05, 0.1, 0.2],
        )
        noise_ratio: float = option(
            0.4,
            "The mean share of noise in the second view.",
            least=0,
            most=1,
            search=[0.05, 0.1, 0.2, 0.4],
        )
        patch: int = option(16, "The side of the patches that share one level of noise.", least=1)
        predictor_scale: float = option(
            5.0, "The predictor's learning rate, as a multiple of OPTIM.LR.", least=0
        )

    def make_parts(self) -> None:
        self._predictor = Predictor(device_of(self.model))
        self._noise_shares = LazyBuffer(device_of(self.model))  # (rows, columns) of patches

    def collect_params(self) -> list[dict[str, Any]]:
        lr = self.setting("OPTIM.LR") * self.options.predictor_scale
        return [
            {"params": super().collect_params()},
            {"params": [self._predictor.matrix], "lr": lr},
        ]

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "SPA")
        self._predictor.initialise(self.head_for(images), images)
        grid = [-(-side // self.options.patch) for side in images.shape[2:]]
        if list(self._noise_shares.value.shape) != grid:
            self._noise_shares.value = at_least_float32(images.new_ones(grid))
            self._noise_shares.value *= self.options.noise_ratio
        self._shares_with_grad = self._noise_shares.value.clone().requires_grad_()

    def loss_calculation(self, stage: Stage) -> Tensor:
        images, targets = stage.images, at_least_float32(stage.logits.detach())
        with torch.autocast(images.device.type, enabled=False):
            masked = mask_low_frequencies(images, self.options.mask_ratio, self.generator)
            noisy = add_noise(images, self._shares_with_grad, self.options.patch, self.generator)
        first, second = (self._consistency(v, targets, stage.admitted) for v in (masked, noisy))
        return first + second

    @torch.no_grad()
    def end_batch(self) -> None:
        """Move the noise to the patches where it hurts most, and keep its mean."""
        if (gradient := self._shares_with_grad.grad) is not None:
            shares = self._noise_shares.value + _NOISE_STEP * gradient.nan_to_num(0).sign()
            shares = shares.clamp(min=1e-6)
            shares = shares * self.options.noise_ratio / shares.mean()
            self._noise_shares.value = shares.clamp(max=1)

    def _consistency(self, view: Tensor, targets: Tensor, admitted: Tensor) -> Tensor:
        """Return the mean KL(target ‖ view), over samples whose view is the less confident."""
        logits, features = self.head_for(view).forward(view)
        logits = self._predictor(at_least_float32(logits), features)
        divergences = (cross_entropy(logits, targets) - entropy(targets))[admitted]
        is_kept = (targets.softmax(1).amax(1) > logits.softmax(1).amax(1))[admitted]
        return (divergences * is_kept).sum() / is_kept.sum().clamp(min=1)


def mask_low_frequencies(images: Tensor, ratio: float, generator: torch.Generator) -> Tensor:
    """Zero each low frequency of each image with probability `ratio`, together with its mirror."""
    count, _, height, width = images.shape
    vertical, horizontal = (torch.fft.fftfreq(side).abs() for side in (height, width))
    is_low = torch.maximum(vertical[:, None], horizontal) <= _LOW_FREQUENCIES / 2
    draws = torch.rand(count, 1, height, width, generator=generator)
    # The frequencies f and −f must share a draw, or the image would not stay real.
    positions = torch.arange(height * width).view(height, width)
    opposite = positions.flip(0, 1).roll((1, 1), (0, 1))
    draws = draws.flatten(2)[:, :, positions.minimum(opposite)]
    is_kept = to_device(~(is_low & (draws < ratio)), images.device)
    spectra = torch.fft.fft2(at_least_float32(images) - 0.5)  # Mid-grey is SPA's zero.
    return torch.empty_like(images).copy_(torch.fft.ifft2(spectra * is_kept).real + 0.5)


def add_noise(images: Tensor, shares: Tensor, patch: int, generator: torch.Generator) -> Tensor:
    """Return (1 − a) x + a ε, for pixels x scaled to ±1. Each patch has one of the `shares` a."""
    height, width = images.shape[2:]
    a = torch.kron(shares, shares.new_ones(patch, patch))[:height, :width]
    noise = to_device(torch.randn(images.shape, generator=generator), images.device)
    mixed = ((1 - a) * (2 * images - 1) + a * noise).clamp(-1, 1)
    return ((mixed + 1) / 2).to(images.dtype)
