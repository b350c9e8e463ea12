"""A learned filter in front of the model: six gains, for three bands of brightness and of colour.

Noise and blur change an image's spectrum, which normalisation layers cannot undo. Six numbers can
be learned in a few batches, where the thousands in a convolution take hundreds.
"""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe
from cuplot_plugin.parts.part import Part

_RADIUS = 4  # pixels
_KEPT = 0.9  # of a log gain after each batch, so that one corruption's filter fades in the next
_LARGEST = 3.0  # log gain: at a sudden shift, one step of Adam can be 30 times its rate


def _bands() -> Tensor:
    """(3, 9, 9), finest first: (1 − B)², B (1 − B) and B − B⁴, for the 3 × 3 binomial blur B."""
    blur = torch.outer(*[torch.tensor([0.25, 0.5, 0.25])] * 2)[None, None]
    powers = [F.pad(torch.ones(1, 1, 1), [_RADIUS] * 4)]
    for _ in range(_RADIUS):
        powers.append(F.conv2d(powers[-1], blur, padding=1))
    one, b, b2, _, b4 = powers
    return torch.cat([one - 2 * b + b2, b - b2, b - b4])


class Filtered(Part):
    """network(x + Σ (gain − 1) × band of x). It is linear, so it suits any normalisation of x."""

    bands: Tensor

    def __init__(self, network: nn.Module, like: Tensor) -> None:
        super().__init__()
        self.network = network
        self.log_gains = nn.Parameter(like.new_zeros(2, 3))  # brightness and colour, by band
        self._learns = True
        self.register_buffer("bands", _bands().to(like), persistent=False)

    def forward(self, images: Tensor) -> Any:
        if images.dim() != 4 or not images.is_floating_point():
            raise InputError(
                f"The input filter takes floating-point images of shape (n, C, H, W), and got "
                f"{describe(images)} of {images.dtype}. Set LAYERS.FILTER_LR 0."
            )
        identity = torch.eye(images.shape[1], dtype=self.bands.dtype, device=self.bands.device)
        grey = torch.full_like(identity, 1 / len(identity))
        parts = torch.stack([grey, identity - grey])
        excess = (self.log_gains if self._learns else self.log_gains.detach()).expm1()
        kernel = torch.einsum("pb,poi,bhw->oihw", excess, parts, self.bands)
        padded = F.pad(images, [_RADIUS] * 4, mode="replicate")
        return self.network(images + F.conv2d(padded, kernel))

    def begin_stage(self, is_last: bool) -> None:
        self._learns = is_last  # its steps are large, and a second would undo the first

    @torch.no_grad()
    def end_batch(self) -> None:
        self.log_gains.mul_(_KEPT).clamp_(-_LARGEST, _LARGEST)

    @torch.no_grad()
    def follow(self, student: Self) -> None:
        self.log_gains.copy_(student.log_gains)  # it belongs to the latest images
