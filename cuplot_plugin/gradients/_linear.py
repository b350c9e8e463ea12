"""Linear layers, with or without token axes."""

from collections.abc import Iterator

from torch import Tensor

from cuplot_plugin.gradients._rules import Layer, Rows, outer_products


def linear_rule(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Layer | None:
    def weight_tiles(grad_output: Tensor, rows: Rows) -> Iterator[Tensor]:
        return outer_products(rows.take(grad_output)[:, None], rows.take(input)[:, None])

    if input.dim() < 2 or weight.dim() != 2:
        return None
    return Layer(input, weight, bias, weight_tiles, channel_axis=-1)
