"""The unadapted model's logits and features, from one forward pass."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.modules import MASKED, compute_logits

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]


def with_features(model: nn.Module, images: Tensor) -> Forward:
    """Return a function that gives logits and features. If it has no head, its logits stand in."""
    try:
        return find_head(model, images).forward
    except InputError:
        return partial(logits_twice, model)


def logits_twice(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    logits = compute_logits(model, images)
    return logits, centred(logits)


def centred(logits: Tensor) -> Tensor:
    """Return the logits less their mean over the allowed classes, and 0 for a masked class."""
    is_allowed = ~(logits <= MASKED)
    mean = (logits * is_allowed).sum(-1, keepdim=True) / is_allowed.sum(-1, keepdim=True)
    return (logits - mean) * is_allowed
