"""An image's spectral signature, and the linear filter that takes a change of signature back.

Noise, blur, haze and exposure each change the power in some bands of frequency, in much the same
way whatever the image shows. So the signature tells domains apart, and hardly depends on the class.
Everything here is a matrix product, so that any exporter can trace it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BANDS = 10  # They are half an octave wide, from a period of about 40 pixels to the finest.
_TILE = 32  # The spectrum is measured on tiles of this side, so that any image size will do.
_MAX_TILES = 4  # So many along each side are enough, and bound the cost on large images.
_COLOURS = 3  # The DCT across red, green and blue gives brightness and two opponent colours.
_POWER_FLOOR = 1e-6  # This is about the power of rounding to 8 bits.
_MAX_GAIN = 4.0  # A band that has lost more than this holds mostly noise.


def is_image_batch(inputs: Tensor) -> bool:
    """Return whether these are floating-point images of shape (n, C, H, W), as `restore` needs."""
    return inputs.dim() == 4 and inputs.is_floating_point()


def signature(inputs: Tensor) -> Tensor:
    """Return (n, 3, 1 + BANDS): for each opponent colour, its mean and each band's log power.

    Inputs that are not images are read as one row of grey pixels. Absent colours are constant.
    """
    images, device = _as_images(inputs), inputs.device
    rows, columns = (_tile_pixels(size, device) for size in images.shape[2:])
    tiles = images.index_select(2, rows.flatten())
    if columns.numel() < images.shape[3]:
        tiles = tiles.index_select(3, columns.flatten())
    tiles = _mix_channels(_colour_basis(images.shape[1], device), tiles.float())
    tiles = tiles.unflatten(3, columns.shape).unflatten(2, rows.shape).transpose(3, 4)
    # The tiles are now (n, 3, rows, columns, h, w).
    spectra = _dct(rows.shape[1], device) @ tiles @ _dct(columns.shape[1], device).T
    log_power = log_band_power(spectra.square().mean((2, 3)))
    return torch.cat([tiles.mean((2, 3, 4, 5))[:, :, None], log_power], 2)


def log_band_power(power: Tensor) -> Tensor:
    """Reduce the (..., h, w) power of DCT coefficients to the (..., BANDS) log of its means."""
    weights = _closeness_to_bands(power.shape[-2], power.shape[-1], power.device).softmax(0)
    return (power.flatten(-2)[..., 1:] @ weights + _POWER_FLOOR).log()


def restore(images: Tensor, shift: Tensor, limits: Tensor | None = None) -> Tensor:
    """Return the images with a change of signature taken back.

    `shift` is (3, 1 + BANDS), or has one of those for each image. Zeros change nothing. No pixel
    is moved out of the range between the two `limits`, or further from it.
    """
    (channels, height, width), device, shift = images.shape[1:], images.device, shift.float()
    band_gains = (-shift[..., 1:] / 2).exp().clamp(max=_MAX_GAIN)
    extra_gains = (band_gains - 1) @ _closeness_to_bands(height, width, device).softmax(1).T
    extra_gains = F.pad(extra_gains, (1, 0)).unflatten(-1, (height, width))
    colours = _colour_basis(channels, device)
    vertical, horizontal = _dct(height, device), _dct(width, device)
    spectra = vertical @ _mix_channels(colours, images.float()) @ horizontal.T
    change = vertical.T @ (spectra * extra_gains) @ horizontal - shift[..., :1, None]
    restored = images + _mix_channels(colours.T, change).to(images.dtype)
    if limits is None:
        return restored
    black, white = limits.to(images.dtype)
    return restored.maximum(images.minimum(black)).minimum(images.maximum(white))


def map_colours(images: Tensor, affine: Tensor) -> Tensor:
    """Multiply each pixel, with a 1 after its C values, by a matrix, unless that is empty."""
    if not len(affine):
        return images
    affine = affine.to(images)
    return _mix_channels(affine[:-1, :-1], images) + affine[:-1, -1, None, None]


def frequencies(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Return the (h, w) frequency of each DCT coefficient, in cycles per pixel."""
    vertical, horizontal = (torch.arange(size, device=device) / size for size in (height, width))
    return (vertical[:, None] ** 2 + horizontal**2).sqrt() / 2


def tile_shape(inputs: Tensor) -> tuple[int, int]:
    """Return the height and the width of the tiles that these inputs are measured on."""
    height, width = _as_images(inputs).shape[2:]
    return min(height, _TILE), min(width, _TILE)


def _as_images(inputs: Tensor) -> Tensor:
    return inputs if inputs.dim() == 4 else inputs.reshape(inputs.shape[0], 1, 1, -1)


def _mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(2)).unflatten(2, images.shape[2:])


def _closeness_to_bands(height: int, width: int, device: torch.device) -> Tensor:
    """Return (h × w − 1, BANDS) log weights, for every coefficient but the constant one.

    The bands overlap a little, so that a filter does not ring.
    """
    half_octaves = 2 * (2 * frequencies(height, width, device).flatten()[1:]).log2()
    centres = torch.arange(BANDS, device=device) - BANDS + 1.5
    return -4 * (half_octaves[:, None] - centres) ** 2


def _tile_pixels(size: int, device: torch.device) -> Tensor:
    """Return the (tiles, side) indices of evenly spaced tiles along one side of an image."""
    side = min(size, _TILE)
    count = min(size // side, _MAX_TILES)
    centres = (2 * torch.arange(count, device=device) + 1) * size // (2 * count)
    return centres[:, None] - side // 2 + torch.arange(side, device=device)


def _colour_basis(channels: int, device: torch.device) -> Tensor:
    """Return the first three rows of the DCT across channels, with zeros for any that it lacks."""
    return F.pad(_dct(channels, device), (0, 0, 0, _COLOURS))[:_COLOURS]


def _dct(size: int, device: torch.device) -> Tensor:
    """Return the matrix of the orthonormal DCT-II."""
    steps = torch.arange(size, device=device, dtype=torch.float32)
    matrix = torch.cos(math.pi / size * steps[:, None] * (steps + 0.5))
    return matrix / matrix.norm(dim=1, keepdim=True)
