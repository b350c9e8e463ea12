"""What a gradient rule is given and returns.

A rule serves one torch function. It takes that function's own arguments and returns a `Layer`,
which yields the per-sample gradients of a parameter a tile at a time. No rule sees G or the norm.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor

from cuplot_plugin._modules import at_least_float32

TILE_VALUES = 1 << 20  # for all samples together; about what a CPU's cache holds


@dataclass(frozen=True)
class Rows:
    """The m samples being scored, out of a batch of `count`."""

    count: int
    index: Tensor | None  # None: all of them

    def take(self, tensor: Tensor) -> Tensor:
        """(count·k, ..., C) -> (m, positions, C): a sample's k rows count as more positions."""
        by_sample = tensor.unflatten(0, (self.count, -1))
        if self.index is not None:
            by_sample = by_sample[self.index]
        return at_least_float32(by_sample).flatten(1, -2)


# (∂L/∂output, rows) -> tiles of shape (m, ...) that together cover the parameter once.
Tiles = Callable[[Tensor, Rows], Iterator[Tensor]]


@dataclass(frozen=True)
class Layer:
    input: Tensor
    weight: Tensor | None
    bias: Tensor | None
    weight_tiles: Tiles
    channel_axis: int = 1  # of the output
    channel_axes: int = 1  # how many axes from there on the bias spans
    mixes_samples: bool = False

    def bias_tiles(self, grad_output: Tensor, rows: Rows) -> Iterator[Tensor]:
        yield rows.take(channels_last(grad_output, self.channel_axis, self.channel_axes)).sum(1)


def channels_last(tensor: Tensor, axis: int, axes: int = 1) -> Tensor:
    """Move axis 1 to the end, or join the trailing axes that are there already."""
    return tensor.movedim(1, -1) if axis == 1 else tensor.flatten(-axes)


def outer_products(grad_output: Tensor, inputs: Tensor) -> Iterator[Tensor]:
    """g_i = Σ_l δ_il x_ilᵀ, a slab of output channels at a time.

    grad_output: (m, groups, positions, outputs); inputs: (m, groups, positions, inputs).
    """
    samples, groups, _, width = inputs.shape
    slab = max(1, TILE_VALUES // (samples * groups * width))
    for outputs in grad_output.split(slab, dim=-1):
        yield outputs.mT @ inputs
