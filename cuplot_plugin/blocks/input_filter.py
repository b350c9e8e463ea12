"""A learned linear filter in front of the model.

Noise and blur change an image's spectrum, which normalisation layers cannot undo. The filter's few
gains can be learned in a few batches, where a convolution's many weights take hundreds.
"""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe

_RADIUS = 4  # pixels
_MAX_LOG_GAIN = 3.0  # At a sudden shift, one step of Adam can be 30 times its learning rate.


class InputFilter(nn.Module):
    """Computes network(x + Σ (gain − 1) × band of x), for three bands of brightness and of colour.

    The gains start at 1, which changes nothing. The filter is linear, so x may be normalised.
    """

    bands: Tensor
    gains_shape: ClassVar[tuple[int, ...]] = (2, 3)  # (brightness or colour, band)
    decay_factor: ClassVar[float] = 0.9

    def __init__(self, network: nn.Module, like: Tensor, learns_every_stage: bool = False) -> None:
        super().__init__()
        self.network = network
        self.log_gains = nn.Parameter(like.new_zeros(self.gains_shape))
        self._learns_now, self._learns_every_stage = True, learns_every_stage
        self.register_buffer("bands", _band_kernels().to(like), persistent=False)

    def forward(self, images: Tensor) -> Any:
        if images.dim() != 4 or not images.is_floating_point():
            raise InputError(
                f"The input filter takes floating-point images of shape (n, C, H, W), and got "
                f"{describe(images)} of {images.dtype}. Pass those, or set LAYERS.FILTER_LR 0."
            )
        log_gains = self.log_gains if self._learns_now else self.log_gains.detach()
        residual = self._residual(images.to(log_gains.dtype), log_gains.expm1())
        return self.network(images + residual.to(images.dtype))

    def begin_stage(self, is_last: bool) -> None:
        """By default only a batch's last stage learns, since a second large step undoes a first."""
        self._learns_now = is_last or self._learns_every_stage

    @torch.no_grad()
    def decay(self) -> None:
        """Shrink the log gains after a batch, so that one corruption's filter fades in the next."""
        self.log_gains.mul_(self.decay_factor).clamp_(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)

    def _residual(self, images: Tensor, weights: Tensor) -> Tensor:
        """Return what is added to the images. `weights` are the (2, b) gains, less 1."""
        identity = torch.eye(images.shape[1], dtype=self.bands.dtype, device=self.bands.device)
        grey = torch.full_like(identity, 1 / len(identity))
        projections = torch.stack([grey, identity - grey])  # onto brightness, and onto colour
        bands = self.bands[: weights.shape[1]]
        kernel = torch.einsum("pb,poi,bhw->oihw", weights, projections, bands)
        return F.conv2d(F.pad(images, [_RADIUS] * 4, mode="replicate"), kernel)


class WideInputFilter(InputFilter):
    """Also corrects contrast, a colour cast, exposure and specks, with eleven gains.

    Eight are for four bands of brightness and of colour. The fourth band is everything coarser than
    the third, except the image's mean. The last three gains are for the colour of that mean, for an
    offset, and for what a median filter takes out.
    """

    gains_shape, decay_factor = (11,), 0.95

    def _residual(self, images: Tensor, weights: Tensor) -> Tensor:
        bands, (cast, offset, specks) = weights[:8].view(2, 4), weights[8:]
        deviation, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
        grey = mean.mean(1, keepdim=True)
        # The offset is in units of the image's own contrast, and so suits any normalisation.
        level = cast * (mean - grey) + offset * deviation.mean(1, keepdim=True) / 2
        filtered = super()._residual(images - mean, bands)
        return filtered + level + specks * (images - _median_filter(images))


def input_filters(model: nn.Module) -> list[InputFilter]:
    return [module for module in model.modules() if isinstance(module, InputFilter)]


def parameters_without_filter(model: nn.Module) -> list[nn.Parameter]:
    """Return the network's own parameters, without the gains of a filter in front of it."""
    gains = {input_filter.log_gains for input_filter in input_filters(model)}
    return [parameter for parameter in model.parameters() if parameter not in gains]


def _band_kernels() -> Tensor:
    """Return (4, 9, 9) kernels, finest first: (1 − B)², B (1 − B), B − B⁴ and B⁴.

    B is the 3 × 3 binomial blur.
    """
    taps = torch.tensor([0.25, 0.5, 0.25])
    blur = torch.outer(taps, taps)[None, None]
    powers = [F.pad(torch.ones(1, 1, 1), [_RADIUS] * 4)]
    for _ in range(_RADIUS):
        powers.append(F.conv2d(powers[-1], blur, padding=1))
    one, b, b2, _, b4 = powers
    return torch.cat([one - 2 * b + b2, b - b2, b - b4, b4])


def _median_filter(images: Tensor) -> Tensor:
    """Take the median of three pixels along each row, and then along each column."""
    result = F.pad(images, [1] * 4, mode="replicate")
    for axis in (3, 2):
        a, b, c = (result.narrow(axis, start, images.shape[axis]) for start in range(3))
        result = c.clamp(a.minimum(b), a.maximum(b))
    return result
