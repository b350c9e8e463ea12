"""Linear layers, with or without token axes."""

from torch import Tensor

from cuplot_plugin.gradients.forms import Products
from cuplot_plugin.gradients.rules.layer import Layer, Rows, shift


def linear_rule(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Layer | None:
    def describe(grad_output: Tensor, rows: Rows) -> Products:
        return Products.pointwise(rows.positions(grad_output), rows.positions(input))

    has_odd_bias = bias is not None and bias.shape != weight.shape[:1]
    if input.dim() < 2 or weight.dim() != 2 or has_odd_bias:
        return None
    return Layer([(weight, describe), (bias, shift(lambda delta: delta))], input)


def matmul_rule(input: Tensor, other: Tensor, out: Tensor | None = None) -> Layer | None:
    """Treat `input @ other`, as in CLIP's projection, as a linear layer with weight otherᵀ."""

    def describe(grad_output: Tensor, rows: Rows) -> Products:
        return Products.pointwise(rows.positions(input), rows.positions(grad_output))

    if input.dim() < 2 or other.dim() != 2 or out is not None:
        return None
    return Layer([(other, describe)], input)
