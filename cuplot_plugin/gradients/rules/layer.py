"""What a rule returns, and the pieces that rules share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from cuplot_plugin.gradients.forms import Form, Products, Sums


@dataclass(frozen=True)
class Rows:
    """Selects the rows of the m samples that are scored, out of a batch of `count`."""

    count: int
    index: Tensor | None  # None selects all the samples.

    def split(self, tensor: Tensor) -> Tensor:
        """Reshape (count·k, ...) to (m, k, ...). A sample may have k rows, such as its windows."""
        by_sample = tensor.unflatten(0, (self.count, -1))
        return by_sample if self.index is None else by_sample[self.index]

    def positions(self, tensor: Tensor) -> Tensor:
        """Reshape (count·k, ..., C) to (m, positions, C)."""
        return self.split(tensor).flatten(1, -2)


Describe = Callable[[Tensor, Rows], Form]  # It describes the g_i, given ∂L/∂output.


@dataclass(frozen=True)
class Layer:
    operands: list[tuple[Tensor | None, Describe]]  # These arguments may be parameters.
    input: Tensor | None  # The descriptions read this later, so it must not change in place.
    mixes_samples: bool = False  # It is true for batch statistics.


Arrange = Callable[[Tensor], Tensor]  # It moves the parameter's own values to the last axis.


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1)


def shift(arrange: Arrange) -> Describe:
    """Describe the gradient of a parameter that is added to a tensor."""
    return lambda grad_output, rows: Sums(rows.positions(arrange(grad_output)))


def scale(arrange: Arrange, multiplied: Callable[[], Tensor]) -> Describe:
    """Describe the gradient of a parameter that multiplies a tensor, element by element."""

    def describe(grad_output: Tensor, rows: Rows) -> Products:
        delta = rows.positions(arrange(grad_output))
        inputs = rows.positions(arrange(multiplied().expand_as(grad_output)))
        return Products.pointwise(delta, inputs, groups=delta.shape[-1])

    return describe
