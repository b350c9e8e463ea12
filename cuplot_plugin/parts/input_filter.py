"""A learned filter in front of the model: six gains, for three bands of brightness and of colour.
The wide filter has eleven.

Noise and blur change an image's spectrum, which normalisation layers cannot undo. Six numbers can
be learned in a few batches, where the thousands in a convolution take hundreds.
"""

from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe
from cuplot_plugin.parts.part import Part

_RADIUS = 4  # pixels
_LARGEST = 3.0  # log gain: at a sudden shift, one step of Adam can be 30 times its rate


def _bands() -> Tensor:
    """(4, 9, 9), finest first: (1 − B)², B (1 − B), B − B⁴ and B⁴, for the binomial blur B."""
    blur = torch.outer(*[torch.tensor([0.25, 0.5, 0.25])] * 2)[None, None]
    powers = [F.pad(torch.ones(1, 1, 1), [_RADIUS] * 4)]
    for _ in range(_RADIUS):
        powers.append(F.conv2d(powers[-1], blur, padding=1))
    one, b, b2, _, b4 = powers
    return torch.cat([one - 2 * b + b2, b - b2, b - b4, b4])


class Filtered(Part):
    """network(x + Σ (gain − 1) × band of x). It is linear, so it suits any normalisation of x."""

    bands: Tensor
    _shape: ClassVar[tuple[int, ...]] = (2, 3)  # brightness and colour, by band
    _kept: ClassVar[float] = 0.9  # of a log gain after a batch, so that it fades in the next shift

    def __init__(self, network: nn.Module, like: Tensor, every_stage: bool = False) -> None:
        super().__init__()
        self.network = network
        self.log_gains = nn.Parameter(like.new_zeros(self._shape))
        self._learns, self._every_stage = True, every_stage
        self.register_buffer("bands", _bands().to(like), persistent=False)

    def forward(self, images: Tensor) -> Any:
        if images.dim() != 4 or not images.is_floating_point():
            raise InputError(
                f"The input filter takes floating-point images of shape (n, C, H, W), and got "
                f"{describe(images)} of {images.dtype}. Pass those, or set LAYERS.FILTER_LR 0; for "
                "cuplot_auto, CUPLOT_AUTO.FILTER_RATE 0."
            )
        excess = (self.log_gains if self._learns else self.log_gains.detach()).expm1()
        return self.network(images + self._change(images.to(excess.dtype), excess).to(images.dtype))

    def _change(self, images: Tensor, excess: Tensor) -> Tensor:
        """From the (2, b) gains less 1, of the b finest bands."""
        identity = torch.eye(images.shape[1], dtype=self.bands.dtype, device=self.bands.device)
        grey = torch.full_like(identity, 1 / len(identity))
        parts = torch.stack([grey, identity - grey])
        kernel = torch.einsum("pb,poi,bhw->oihw", excess, parts, self.bands[: excess.shape[1]])
        return F.conv2d(F.pad(images, [_RADIUS] * 4, mode="replicate"), kernel)

    def begin_stage(self, is_last: bool) -> None:
        self._learns = is_last or self._every_stage  # of two large steps, one undoes the other

    @torch.no_grad()
    def end_batch(self) -> None:
        self.log_gains.mul_(self._kept).clamp_(-_LARGEST, _LARGEST)

    @torch.no_grad()
    def follow(self, student: Self) -> None:
        self.log_gains.copy_(student.log_gains)  # it belongs to the latest images


class WidelyFiltered(Filtered):
    """Also for contrast, a cast, exposure and specks.

    Its gains are those of four bands of brightness, and of colour, the fourth being all that is
    coarser but for the image's mean; then of the mean's colour, of an offset, and of what a median
    filter takes out.
    """

    _shape, _kept = (11,), 0.95

    def _change(self, images: Tensor, excess: Tensor) -> Tensor:
        bands, (cast, offset, specks) = excess[:8].view(2, 4), excess[8:]
        deviation, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
        grey = mean.mean(1, keepdim=True)
        # The offset is in units of the image's own contrast, and so suits any normalisation.
        level = cast * (mean - grey) + offset * deviation.mean(1, keepdim=True) / 2
        return super()._change(images - mean, bands) + level + specks * (images - _median(images))


def _median(images: Tensor) -> Tensor:
    """Of three pixels along each row, and then along each column."""
    result = F.pad(images, [1] * 4, mode="replicate")
    for axis in (3, 2):
        a, b, c = (result.narrow(axis, at, images.shape[axis]) for at in range(3))
        result = c.clamp(a.minimum(b), a.maximum(b))
    return result
