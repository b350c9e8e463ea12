"""Convolutions in one to three dimensions: a linear layer at each kernel position."""

import itertools
from collections.abc import Iterator, Sequence

import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.gradients._rules import Layer, Rows, outer_products

_Sizes = int | Sequence[int]


def convolution_rule(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Sizes = 1,
    padding: _Sizes | str = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
) -> Layer | None:
    kernel = weight.shape[2:]

    def by_group(tensor: Tensor) -> Tensor:
        """(m, positions, C) -> (m, groups, positions, C / groups)."""
        return tensor.unflatten(-1, (groups, -1)).transpose(1, 2).contiguous()

    def weight_tiles(grad_output: Tensor, rows: Rows) -> Iterator[Tensor]:
        strides, gaps = _per_axis(stride, len(kernel)), _per_axis(dilation, len(kernel))
        delta = by_group(rows.take(grad_output.movedim(1, -1)))
        padded = F.pad(input, _padding(padding, kernel, gaps)).movedim(1, -1)
        for position in itertools.product(*map(range, kernel)):
            # The input pixels that this kernel position meets, one for each output pixel.
            axes = zip(position, gaps, strides, grad_output.shape[2:], strict=True)
            window = [slice(at * gap, at * gap + size * step, step) for at, gap, step, size in axes]
            yield from outer_products(delta, by_group(rows.take(padded[:, *window])))

    if input.dim() != weight.dim():  # one image, with no batch axis
        return None
    return Layer(input, weight, bias, weight_tiles)


def _per_axis(sizes: _Sizes, axes: int) -> list[int]:
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * axes if len(listed) == 1 else listed


def _padding(padding: _Sizes | str, kernel: Sequence[int], gaps: Sequence[int]) -> list[int]:
    """Before and after each axis, last axis first, as `F.pad` takes it."""
    if padding == "same":
        totals = [gap * (size - 1) for size, gap in zip(kernel, gaps, strict=True)]
    else:
        sides = _per_axis(0 if isinstance(padding, str) else padding, len(kernel))
        totals = [2 * side for side in sides]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
