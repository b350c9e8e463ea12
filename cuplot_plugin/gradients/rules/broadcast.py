"""Parameters that are broadcast over the batch: class tokens, position embeddings, layer scales."""

from functools import partial
from typing import Any

from torch import Tensor

from cuplot_plugin.gradients.rules.layer import Layer, scale, shift


def add_rule(*operands: Any, **options: Any) -> Layer | None:
    if options or (pair := _shared_and_batched(*operands)) is None:
        return None
    return Layer([(pair[0], shift(partial(_arrange, pair[0])))], None)


def multiply_rule(*operands: Any, **options: Any) -> Layer | None:
    if options or (pair := _shared_and_batched(*operands)) is None:
        return None
    shared, batched = pair
    return Layer([(shared, scale(partial(_arrange, shared), lambda: batched))], batched)


def expand_rule(input: Tensor, *sizes: Any, **options: Any) -> Layer | None:
    listed = sizes[0] if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes
    if options or not listed or not _is_shared(input, len(listed)):
        return None
    return Layer([(input, shift(partial(_arrange, input)))], None)


def _is_shared(operand: Tensor, axes: int) -> bool:
    """Return whether `operand` is broadcast over the rows of an output with so many axes."""
    return operand.dim() < axes or operand.shape[:1] == (1,)


def _shared_and_batched(*operands: Any) -> tuple[Tensor, Tensor] | None:
    if len(operands) != 2 or not all(isinstance(operand, Tensor) for operand in operands):
        return None
    axes = max(operand.dim() for operand in operands)
    for shared, batched in (operands, operands[::-1]):
        if axes and _is_shared(shared, axes) and not _is_shared(batched, axes):
            return shared, batched
    return None


def _arrange(shared: Tensor, tensor: Tensor) -> Tensor:
    """Reshape (rows, ...) to (rows, positions that `shared` is broadcast to, its own values)."""
    sizes = (1,) * (tensor.dim() - shared.dim()) + shared.shape
    own_axes_last = sorted(range(tensor.dim()), key=lambda axis: sizes[axis] > 1)
    return tensor.permute(own_axes_last).reshape(len(tensor), -1, shared.numel())
