"""‖G − g_i‖₁ in plain PyTorch, on any device.

The per-sample gradients of a large layer would not fit in memory. So they are made a tile at a
time: a tile holds some of a parameter's values, and is reduced to one number for each sample before
the next is made. G is `g_weight` × Σ g_i, where that weight is 1 for a sum and 1 / m for a mean.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.gradients.forms import Form, Products, Sums

_TILE_VALUES = 1 << 21  # 8 MB fits a CPU's cache, and is large enough to hide a call's overhead.
_CORE_CACHE_VALUES = 1 << 18  # 1 MB fits one core's own cache.
_FEW_POSITIONS = 32  # With fewer positions, a tile costs more to read than to make.
_SMALL_LAYER = 2 * _TILE_VALUES  # This counts the values of all the samples' gradients.
_PATCH_VALUES = 1 << 19  # So many values of patches are still in the cache when they are used.
_PRODUCT_VALUES = 1 << 24  # This spares a large batch another copy of its largest feature map.
_NARROW = 16  # With fewer input channels, one kernel position makes too thin a matrix.


def distances(form: Form, mean: bool) -> Tensor:
    """Return the (m,) distances ‖G − g_i‖₁ over one parameter."""
    g_weight = 1 / len(form.delta) if mean else 1.0
    if isinstance(form, Sums):
        return _tile_distances(channelwise_gradients(form), g_weight)
    if form.is_channelwise:
        tiles = (_channelwise_products(*pair) for pair in _by_kernel_position(form))
        return _total(_tile_distances(tile, g_weight) for tile in tiles)
    products = _OuterProducts(form.groups, g_weight)
    if math.prod(form.kernel) > 1:
        width = math.prod(form.kernel) * form.inputs.shape[-1] // form.groups
        is_small = len(form.delta) * form.delta.shape[-1] * width <= _SMALL_LAYER
        is_narrow = form.inputs.shape[-1] < _NARROW
        # A stem's g_i are smaller than its δ, while its patches would be several times as large.
        if is_small or (is_narrow and width <= math.prod(form.delta.shape[1:-1])):
            return products.in_one_tile(form)
        if is_narrow:
            return _total(products.in_tiles(at_least_float32(form.delta), _patches(form)))
        # Each kernel position copies both tensors, which is quick only if channels are adjacent.
        form = replace(form, delta=form.delta.contiguous(), inputs=form.inputs.contiguous())
    return _total(part for pair in _by_kernel_position(form) for part in products.in_tiles(*pair))


def channelwise_gradients(form: Form) -> Tensor:
    """Return the (m, values) gradients of a scale or a shift, which are small enough to hold."""
    if isinstance(form, Sums):
        return at_least_float32(form.delta).sum(1)
    return torch.cat([_channelwise_products(*pair) for pair in _by_kernel_position(form)], 1)


def _total(parts: Iterator[Tensor]) -> Tensor:
    return sum(parts, start=next(parts))


def _tile_distances(tile: Tensor, g_weight: float) -> Tensor:
    """Return the distances over a tile that has a row for every sample. The tile is overwritten."""
    return tile.sub_(tile.sum(0).mul_(g_weight)).abs_().flatten(1).sum(1)


def _channelwise_products(delta: Tensor, inputs: Tensor) -> Tensor:
    """Return g_i = Σ_l δ_il ⊙ x_il, of shape (m, channels)."""
    chunks = max(1, math.ceil(delta.numel() / _PRODUCT_VALUES))
    pairs = zip(delta.chunk(chunks), inputs.chunk(chunks), strict=True)
    return torch.cat([(d * x).flatten(1, -2).sum(1) for d, x in pairs])


class _OuterProducts:
    """Distances for g_i = Σ_l δ_il x_ilᵀ. It reuses buffers, as new pages cost as much as math."""

    def __init__(self, groups: int, g_weight: float) -> None:
        self._groups, self._g_weight = groups, g_weight
        self._buffers: dict[str, Tensor] = {}

    def in_one_tile(self, form: Products) -> Tensor:
        """Return the distances of a layer with few weights, from all kernel positions at once."""
        patches = _patches(form)
        chunk = max(2, _PATCH_VALUES // patches[0].numel())
        gradients = []
        for delta, inputs in zip(form.delta.split(chunk), patches.split(chunk), strict=True):
            delta = self._matrices("delta", at_least_float32(delta))
            gradients.append(delta.mT @ self._matrices("inputs", inputs, len(form.kernel)))
        return _tile_distances(torch.cat(gradients).view(len(patches), -1), self._g_weight)

    def in_tiles(self, delta: Tensor, inputs: Tensor) -> Iterator[Tensor]:
        """Yield each tile's distances, from (m, ..., channels) tensors with the same positions."""
        samples = len(delta)
        inputs = self._matrices("inputs", inputs, kernel_axes=inputs.dim() - delta.dim())
        delta = self._matrices("delta", delta)
        count, positions, width = inputs.shape
        if positions >= _FEW_POSITIONS or self._groups > 1:
            for outputs in _split_outputs(delta, count * width):
                yield _tile_distances(self._tile(outputs, inputs).view(samples, -1), self._g_weight)
            return
        # G comes first, from one product, so that a tile needs few samples and stays in the cache.
        # |g − G| = 2 max(g, G) − g − G, and Σ g comes from the factors: two passes, not four.
        input_sums = inputs.sum(2)
        budget = _CORE_CACHE_VALUES * torch.get_num_threads() if delta.is_cpu else _TILE_VALUES
        for outputs in _split_outputs(delta, 2 * width):
            reference = (outputs.flatten(0, 1).T @ inputs.flatten(0, 1)).mul_(self._g_weight)
            chunk = max(1, budget // reference.numel())
            pairs = zip(outputs.split(chunk), inputs.split(chunk), strict=True)
            maxima = [self._tile(d, x).clamp_(min=reference).flatten(1).sum(1) for d, x in pairs]
            sums = (outputs.sum(2) * input_sums).sum(1)
            yield (2 * torch.cat(maxima) - sums - reference.sum()).clamp_(min=0)

    def _matrices(self, name: str, tensor: Tensor, kernel_axes: int = 0) -> Tensor:
        """Reshape (m, *positions, *kernel, C) to (m·groups, positions, kernel · C / groups)."""
        grouped = tensor.unflatten(-1, (self._groups, -1)).movedim(-2, 1)
        if not grouped.is_contiguous():
            grouped = self._buffer(name, grouped, grouped.shape).copy_(grouped)
        return grouped.flatten(-1 - kernel_axes).flatten(2, -2).flatten(0, 1)

    def _tile(self, delta: Tensor, inputs: Tensor) -> Tensor:
        shape = (len(delta), delta.shape[-1], inputs.shape[-1])
        return torch.bmm(delta.mT, inputs, out=self._buffer("tile", delta, shape))

    def _buffer(self, name: str, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = like.new_empty(size)
        return self._buffers[name][:size].view(shape)


def _split_outputs(delta: Tensor, values_per_output: int) -> tuple[Tensor, ...]:
    """Split δ's output channels into equal parts, each of which makes one tile."""
    return delta.chunk(math.ceil(delta.shape[-1] * values_per_output / _TILE_VALUES), dim=-1)


def _by_kernel_position(form: Products) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield, for each kernel position, the output and input pixels that meet there.

    Padding only adds zeros, so it is left out. On a 4 × 4 map, that saves 30% of the products.
    """
    delta, inputs = at_least_float32(form.delta), at_least_float32(form.inputs)
    for position in itertools.product(*map(range, form.kernel)):
        output_slices, input_slices = [], []
        for axis, k in enumerate(position):
            # Output l meets input l·stride + offset, which must lie inside the input.
            stride, offset = form.stride[axis], k * form.dilation[axis] - form.padding[axis]
            first = max(0, -(offset // stride))
            end = min(delta.shape[axis + 1], -((offset - inputs.shape[axis + 1]) // stride))
            count, start = max(0, end - first), first * stride + offset
            output_slices.append(slice(first, first + count))
            input_slices.append(slice(start, start + count * stride, stride))
        yield delta[:, *output_slices], inputs[:, *input_slices]


def _patches(form: Products) -> Tensor:
    """Return the (m, *output positions, *kernel, C) patches, as a view of the padded input."""
    spans = [gap * (size - 1) + 1 for size, gap in zip(form.kernel, form.dilation, strict=True)]
    padding = [0, 0]
    for axis in reversed(range(len(spans))):
        needed = (form.delta.shape[axis + 1] - 1) * form.stride[axis] + spans[axis]
        before = form.padding[axis]
        padding += [before, max(0, needed - before - form.inputs.shape[axis + 1])]
    patches = F.pad(at_least_float32(form.inputs), padding)
    for axis, span in enumerate(spans):
        patches = patches.unfold(axis + 1, span, form.stride[axis])[..., :: form.dilation[axis]]
        patches = patches.narrow(axis + 1, 0, form.delta.shape[axis + 1])
    return patches.movedim(len(spans) + 1, -1)
