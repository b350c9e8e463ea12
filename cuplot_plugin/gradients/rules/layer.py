"""What a rule returns, and the pieces that rules share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from cuplot_plugin.gradients.forms import Form, Products, Sums


@dataclass(frozen=True)
class Rows:
    """The m samples being scored, out of a batch of `count`."""

    count: int
    index: Tensor | None  # None: all of them

    def split(self, tensor: Tensor) -> Tensor:
        """(count·k, ...) -> (m, k, ...). A layer may see k rows a sample, such as windows."""
        by_sample = tensor.unflatten(0, (self.count, -1))
        return by_sample if self.index is None else by_sample[self.index]

    def positions(self, tensor: Tensor) -> Tensor:
        """(count·k, ..., C) -> (m, positions, C)."""
        return self.split(tensor).flatten(1, -2)


Describe = Callable[[Tensor, Rows], Form]  # from ∂L/∂output


@dataclass(frozen=True)
class Layer:
    operands: list[tuple[Tensor | None, Describe]]  # each argument that may be a parameter
    input: Tensor | None  # what the descriptions read, so it must not change before they do
    mixes_samples: bool = False


Arrange = Callable[[Tensor], Tensor]  # (rows, ...) -> (rows, ..., the parameter's values)


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1)


def shift(arrange: Arrange) -> Describe:
    """For a parameter that is added."""
    return lambda grad_output, rows: Sums(rows.positions(arrange(grad_output)))


def scale(arrange: Arrange, multiplied: Callable[[], Tensor]) -> Describe:
    """For a parameter that multiplies a tensor, value by value."""

    def describe(grad_output: Tensor, rows: Rows) -> Products:
        delta = rows.positions(arrange(grad_output))
        inputs = rows.positions(arrange(multiplied().expand_as(grad_output)))
        return Products.pointwise(delta, inputs, groups=delta.shape[-1])

    return describe
