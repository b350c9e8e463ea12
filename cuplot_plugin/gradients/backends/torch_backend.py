"""‖G − g_i‖₁ in plain PyTorch, on any device. Per-sample gradients exist a tile at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.gradients.forms import Form, Products, Sums

_TILE_VALUES = 1 << 21  # 8 MB: within a CPU's cache, and large enough to hide each call's overhead
_HOT_VALUES = 1 << 18  # 1 MB: within one core's own cache
# With fewer positions than this, a tile costs more to read than to make.
_FEW_POSITIONS = 32
_SMALL_LAYER = 2 * _TILE_VALUES  # of all its per-sample gradients together
_PATCH_VALUES = 1 << 19  # patches are used while they are still in the cache
_PRODUCT_VALUES = 1 << 24  # so that a large batch needs no further copy of its largest map
_NARROW = 16  # input channels, below which one kernel position makes too thin a matrix


def distances(form: Form, mean: bool) -> Tensor:
    share = 1 / len(form.delta) if mean else 1.0  # of each g_i in G
    if isinstance(form, Sums):
        return _spread(at_least_float32(form.delta).sum(1), share)
    if form.is_channelwise:
        return _total(_spread(_channelwise(*pair), share) for pair in _by_position(form))
    products = _OuterProducts(form.groups, share)
    if math.prod(form.kernel) > 1:
        width = math.prod(form.kernel) * form.inputs.shape[-1] // form.groups
        small = len(form.delta) * form.delta.shape[-1] * width <= _SMALL_LAYER
        narrow = form.inputs.shape[-1] < _NARROW
        # A stem's g_i are smaller than its δ, while its patches would be several times as large.
        if small or (narrow and width <= math.prod(form.delta.shape[1:-1])):
            return products.in_one_tile(form)
        if narrow:
            return _total(products.in_tiles(at_least_float32(form.delta), _patches(form)))
        # Each kernel position copies both. That is quick only once the channels are adjacent.
        form = replace(form, delta=form.delta.contiguous(), inputs=form.inputs.contiguous())
    return _total(part for pair in _by_position(form) for part in products.in_tiles(*pair))


def whole(form: Form) -> Tensor:
    """The (m, values) gradients themselves, of a scale or a shift: those are small."""
    if isinstance(form, Sums):
        return at_least_float32(form.delta).sum(1)
    return torch.cat([_channelwise(*pair) for pair in _by_position(form)], 1)


def _total(parts: Iterator[Tensor]) -> Tensor:
    return sum(parts, start=next(parts))


def _spread(tile: Tensor, share: float) -> Tensor:
    """For a tile that has all the samples, and so gives its own part of G. It is overwritten."""
    return tile.sub_(tile.sum(0).mul_(share)).abs_().flatten(1).sum(1)


def _channelwise(delta: Tensor, inputs: Tensor) -> Tensor:
    """g_i = Σ_l δ_il ⊙ x_il, as (m, channels)."""
    parts = max(1, math.ceil(delta.numel() / _PRODUCT_VALUES))
    pairs = zip(delta.chunk(parts), inputs.chunk(parts), strict=True)
    return torch.cat([(d * x).flatten(1, -2).sum(1) for d, x in pairs])


class _OuterProducts:
    """g_i = Σ_l δ_il x_ilᵀ. Its buffers are reused: fresh pages cost as much as the arithmetic."""

    def __init__(self, groups: int, share: float) -> None:
        self._groups, self._share = groups, share
        self._buffers: dict[str, Tensor] = {}

    def in_one_tile(self, form: Products) -> Tensor:
        """For a layer with few weights and many positions: all kernel positions in one product."""
        patches = _patches(form)
        few = max(2, _PATCH_VALUES // patches[0].numel())
        parts = []
        for delta, inputs in zip(form.delta.split(few), patches.split(few), strict=True):
            delta = self._matrices("delta", at_least_float32(delta))
            parts.append(delta.mT @ self._matrices("inputs", inputs, len(form.kernel)))
        return _spread(torch.cat(parts).view(len(patches), -1), self._share)

    def in_tiles(self, delta: Tensor, inputs: Tensor) -> Iterator[Tensor]:
        """Parts of the distances, from (m, ..., channels) tensors with the same positions."""
        samples = len(delta)
        inputs = self._matrices("inputs", inputs, kernel_axes=inputs.dim() - delta.dim())
        delta = self._matrices("delta", delta)
        count, positions, width = inputs.shape
        if positions >= _FEW_POSITIONS or self._groups > 1:
            for slab in _slabs(delta, count * width):
                yield _spread(self._tile(slab, inputs).view(samples, -1), self._share)
            return
        # G first, by one product, so that a tile is a few whole gradients and stays in the cache.
        # |g − G| = 2 max(g, G) − g − G, and Σ g comes from the factors: two passes, not four.
        input_sums = inputs.sum(2)
        for slab in _slabs(delta, 2 * width):
            reference = (slab.flatten(0, 1).T @ inputs.flatten(0, 1)).mul_(self._share)
            few = max(1, _HOT_VALUES * torch.get_num_threads() // reference.numel())
            few = few if slab.is_cpu else max(1, _TILE_VALUES // reference.numel())
            pairs = zip(slab.split(few), inputs.split(few), strict=True)
            larger = [self._tile(d, x).clamp_(min=reference).flatten(1).sum(1) for d, x in pairs]
            sums = (slab.sum(2) * input_sums).sum(1)
            yield (2 * torch.cat(larger) - sums - reference.sum()).clamp_(min=0)

    def _matrices(self, name: str, tensor: Tensor, kernel_axes: int = 0) -> Tensor:
        """(m, *positions, *kernel, C) -> (m·groups, positions, kernel positions · C / groups)."""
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


def _slabs(delta: Tensor, values_per_output: int) -> tuple[Tensor, ...]:
    """Equal slabs of output channels, each of which makes a tile."""
    return delta.chunk(math.ceil(delta.shape[-1] * values_per_output / _TILE_VALUES), dim=-1)


def _by_position(form: Products) -> Iterator[tuple[Tensor, Tensor]]:
    """For each kernel position, the output and input pixels that meet there. Padding adds zeros
    only, so it is left out: on a 4 × 4 map, that is 30% of the products."""
    delta, inputs = at_least_float32(form.delta), at_least_float32(form.inputs)
    for position in itertools.product(*map(range, form.kernel)):
        outputs, sources = [], []
        for axis, at in enumerate(position):
            step, offset = form.stride[axis], at * form.dilation[axis] - form.padding[axis]
            first = max(0, -(offset // step))
            end = min(delta.shape[axis + 1], -((offset - inputs.shape[axis + 1]) // step))
            count, start = max(0, end - first), first * step + offset
            outputs.append(slice(first, first + count))
            sources.append(slice(start, start + count * step, step))
        yield delta[:, *outputs], inputs[:, *sources]


def _patches(form: Products) -> Tensor:
    """(m, *output positions, *kernel, C), as a view of the padded input."""
    spans = [gap * (size - 1) + 1 for size, gap in zip(form.kernel, form.dilation, strict=True)]
    sides = [0, 0]
    for axis in reversed(range(len(spans))):
        needed = (form.delta.shape[axis + 1] - 1) * form.stride[axis] + spans[axis]
        before = form.padding[axis]
        sides += [before, max(0, needed - before - form.inputs.shape[axis + 1])]
    patches = F.pad(at_least_float32(form.inputs), sides)
    for axis, span in enumerate(spans):
        patches = patches.unfold(axis + 1, span, form.stride[axis])[..., :: form.dilation[axis]]
        patches = patches.narrow(axis + 1, 0, form.delta.shape[axis + 1])
    return patches.movedim(len(spans) + 1, -1)
