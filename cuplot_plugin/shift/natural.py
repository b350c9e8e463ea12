"""The signature of natural photographs, as a formula. It stands in where there is no reference.

Their power falls as 1/f² (Field, 1987), and a camera blurs them by about half a pixel. The other
figures are round values for photographs at large, and no model had a part in choosing them.
"""

import math

import torch
from torch import Tensor

from cuplot_plugin.shift.spectrum import BANDS, frequencies, log_band_power, tile_shape

_POWER_AT_ONE_CYCLE_PER_PIXEL = 0.003  # This is for pixels in [0, 1], as are the rest.
_BLUR = 0.5  # The standard deviation, in pixels.
_COLOUR_POWER = 0.02  # That of an opponent colour, as a share of the brightness's.
_MEAN_PIXEL, _PIXEL_DEVIATION = 0.45, 0.225  # ImageNet's, with which most inputs are standardised.
# From one photograph to the next, for the brightness and the two colours: the standard deviations
# of the mean and of a band's log power, and the correlation of neighbouring bands.
_MEAN_DEVIATIONS, _BAND_DEVIATIONS, _BAND_CORRELATION = (0.2, 0.1, 0.1), (0.8, 1.5, 1.5), 0.9
_OVERSHOOT = 0.15  # A bicubic resize takes pixels beyond their range, by up to this share of it.


def natural_signature(inputs: Tensor, pixel_range: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signature's flat mean and its covariance, for photographs like these inputs."""
    black, white = pixel_range.tolist()
    scale, mean_pixel = white - black, black + _MEAN_PIXEL * (white - black)
    channels = inputs.shape[1] if inputs.dim() == 4 else 1
    f = frequencies(*tile_shape(inputs)).clamp(min=1e-3)
    power = _POWER_AT_ONE_CYCLE_PER_PIXEL / f**2 * torch.exp(-((2 * math.pi * _BLUR * f) ** 2))
    # The DCT across channels is orthonormal, so the brightness grows with their number.
    shares = torch.tensor([channels / 3, _COLOUR_POWER, _COLOUR_POWER]) * (
        torch.arange(3) < channels
    )
    means = torch.tensor([mean_pixel * math.sqrt(channels), 0, 0])
    mean = torch.cat([means[:, None], log_band_power(scale**2 * shares[:, None, None] * power)], 1)

    bands = torch.arange(BANDS)
    correlation = _BAND_CORRELATION ** (bands[:, None] - bands).abs()
    blocks = []
    for of_mean, of_band in zip(_MEAN_DEVIATIONS, _BAND_DEVIATIONS, strict=True):
        blocks += [torch.tensor([[scale * of_mean]]) ** 2, of_band**2 * correlation]
    return mean.flatten(), torch.block_diag(*blocks)


def guess_range(inputs: Tensor) -> Tensor:
    """Return the values of black and white, under the narrowest usual convention that fits."""
    lowest, highest = torch.stack(inputs.float().aminmax()).tolist()
    if highest > 16:
        black = 0 if lowest >= -255 * _OVERSHOOT else -255 * _MEAN_PIXEL
        return torch.tensor([black, black + 255], dtype=torch.float32)
    for black, white in ((0, 1), (-1, 1)):
        margin = _OVERSHOOT * (white - black)
        if black - margin <= lowest and highest <= white + margin:
            return torch.tensor([black, white], dtype=torch.float32)
    return (torch.tensor([0.0, 1.0]) - _MEAN_PIXEL) / _PIXEL_DEVIATION
