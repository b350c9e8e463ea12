"""What `cuplot predict` does to a decoded image, as a module that exports for any image size.

Runtimes disagree on what a resize is, and few antialias as Pillow does. So each axis is resized and
cropped by a product with a matrix, which the graph computes from the image's size.
"""

import torch
from torch import Tensor, nn

from cuplot_plugin.data.pixels import PALE
from cuplot_plugin.models.framing import Framing


class Preprocessing(nn.Module):
    """Turns one uint8 RGBA image of shape (H, W, 4) into (1, 3, *frame.size) in [0, 1]."""

    def __init__(self, frame: Framing) -> None:
        super().__init__()
        self._frame = frame

    def forward(self, rgba: Tensor) -> Tensor:
        image = _on_background(rgba.permute(2, 0, 1).float())
        rows, columns = (torch.arange(size, device=rgba.device) for size in image.shape[1:])
        height, width = self._resized(rows.max() + 1, columns.max() + 1)
        by_row, row_is_inside = self._axis_matrix(rows, height, self._frame.size[0])
        by_column, column_is_inside = self._axis_matrix(columns, width, self._frame.size[1])
        # Pillow resizes the width first, and rounds to 8 bits after each pass.
        image = _rounded(by_row @ _rounded(image @ by_column.T))
        if self._frame.fill:  # Otherwise it is black beyond the image.
            fill = image.new_tensor(self._frame.fill).view(3, 1, 1)
            image = image.where(row_is_inside & column_is_inside.T, fill)
        return image[None] / 255

    def _resized(self, height: Tensor, width: Tensor) -> list[Tensor]:
        """Return the image's height and width after the resize, as `Framing` computes them."""
        frame = self._frame
        if frame.squash:
            return [torch.full_like(height, length) for length in frame.box]
        if not (frame.fill or frame.resize_to):
            return [frame.resize * length // height.minimum(width) for length in (height, width)]
        height, width = height.double(), width.double()  # A tie must round as it does in Python.
        pick = torch.maximum if frame.fill else torch.minimum
        ratio = pick(height / frame.box[0], width / frame.box[1])
        return [(length / ratio).round().long().clamp(min=1) for length in (height, width)]

    def _axis_matrix(self, pixels: Tensor, resized: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """Return the (side, length) weights of an axis's `pixels` in each pixel of the output.

        The (side, 1) mask that comes with them tells which of those lie inside the image.
        """
        frame, length = self._frame, pixels.max() + 1
        excess = resized - side
        margin = (excess / 2).floor()
        if not frame.margin_rounds_down:
            margin = (excess / 2).round().where(excess > 0, (excess / 2).ceil())
        kept = (torch.arange(side, device=pixels.device) + margin)[:, None]
        scale = length / resized
        centres = (kept + 0.5) * scale
        if frame.interpolation == "nearest":
            weights = (pixels == centres.floor()).float()
        else:
            distances = (pixels + 0.5 - centres).abs() / scale.clamp(min=1)
            weights = (_linear if frame.interpolation == "bilinear" else _cubic)(distances)
        weights = weights / weights.sum(1, keepdim=True)
        is_inside = (kept >= 0) & (kept < resized)
        return weights.where(is_inside, 0), is_inside


def _linear(x: Tensor) -> Tensor:
    return (1 - x).clamp(min=0)


def _cubic(x: Tensor) -> Tensor:
    """Return Keys's kernel with a = −0.5, which is Pillow's."""
    near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
    return near.where(x < 1, far.where(x < 2, 0))


def _on_background(rgba: Tensor) -> Tensor:
    """Do as `data.pixels.to_rgb` does, without a branch on the values."""
    alpha = rgba[3:] / 255
    on_black = rgba[:3] * alpha.where(alpha.max() > 0, 1)
    on_white = _rounded(on_black + 255 * (1 - alpha) * (alpha.max() > 0))
    return on_white.where(on_white.min() < PALE, _rounded(on_black))


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255)
