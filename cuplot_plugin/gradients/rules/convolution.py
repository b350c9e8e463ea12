"""Convolutions in one to three dimensions."""

from collections.abc import Sequence

from torch import Tensor

from cuplot_plugin.gradients.forms import Products
from cuplot_plugin.gradients.rules.layer import Layer, Rows, channels_last, shift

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
    def describe(grad_output: Tensor, rows: Rows) -> Products:
        kernel = tuple(weight.shape[2:])
        strides, dilations = _per_axis(stride, len(kernel)), _per_axis(dilation, len(kernel))
        if padding == "same":
            before = tuple(d * (k - 1) // 2 for k, d in zip(kernel, dilations, strict=True))
        else:
            before = _per_axis(0 if isinstance(padding, str) else padding, len(kernel))
        delta, inputs = rows.split(channels_last(grad_output)), rows.split(channels_last(input))
        if delta.shape[1] == 1:
            return Products(delta[:, 0], inputs[:, 0], kernel, strides, before, dilations, groups)
        # A sample with several rows gets one more axis, along which the kernel has size 1.
        geometry = (1, *kernel), (1, *strides), (0, *before), (1, *dilations)
        return Products(delta, inputs, *geometry, groups)

    if input.dim() != weight.dim():  # The input has no batch axis.
        return None
    return Layer([(weight, describe), (bias, shift(channels_last))], input)


def _per_axis(sizes: _Sizes, axes: int) -> tuple[int, ...]:
    listed = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return listed * axes if len(listed) == 1 else listed
