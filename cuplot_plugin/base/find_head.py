"""Finding a model's classifier by watching a forward pass, since layers are in no set order."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Head, as_leaf
from cuplot_plugin.base.modules import MASKED, compute_logits, output_of, trial_pass
from cuplot_plugin.base.product_head import PRODUCTS, ProductWatcher, find_product_head

_HEAD_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TOLERANCE = 0.01  # Half precision rounds by up to this fraction of the largest output.


class _LayerCall(NamedTuple):
    name: str
    output: Tensor  # The graph restarts at this leaf, so no gradient passes through the layer.
    passed_on: Tensor  # The rest of the model gets this copy, and may change it in place.


def find_head(model: nn.Module, images: Tensor) -> Head:
    """Return the last layer or product to run, of those that the logits come from."""
    calls, products = list[_LayerCall](), ProductWatcher()

    def record(name: str, layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        products.latest = ""  # Only a product that comes after every layer can be the head.
        leaf = as_leaf(output)
        calls.append(_LayerCall(name, leaf, leaf.clone()))
        return calls[-1].passed_on

    with ExitStack() as hooks, trial_pass(model, images), torch.enable_grad():
        for name, layer in model.named_modules():
            if isinstance(layer, _HEAD_TYPES):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        with products:
            output = output_of(model, images)
        logits = compute_logits(lambda _: output, images)
    for call in calls:
        if call.passed_on is output and not output._version:
            return Head(model, call.name)
    if products.latest in PRODUCTS and (head := find_product_head(model, images)):
        return head
    if not calls or products.latest:
        raise InputError(
            "The model's logits come from no nn.Linear, no convolution and no product such as "
            "features @ vectors.T, so its head and its features cannot be found. Make it one of "
            "those, outside TorchScript; or use a method that needs no head, such as tent."
        )
    *earlier, last = _final_layers(logits, calls)
    others = {call.name: call.output for call in earlier if call.output.shape == last.output.shape}
    order = _class_order(logits, [last.output, *others.values()])
    return Head(model, last.name, tuple(others), order)


def _final_layers(logits: Tensor, calls: list[_LayerCall]) -> list[_LayerCall]:
    """Return the calls that reach the logits through no other layer, or all if that is unknown."""
    leaves = [call.output for call in calls]
    try:
        grads = torch.autograd.grad(logits, leaves, torch.ones_like(logits), allow_unused=True)
    except RuntimeError:  # The graph allows no such pass.
        return calls
    return [call for call, grad in zip(calls, grads, strict=True) if grad is not None] or calls


def _class_order(logits: Tensor, outputs: list[Tensor]) -> tuple[int, ...] | None:
    """Return each class's row of the head, or None unless the model clearly permutes them.

    A mean of heads, a temperature or a softmax keeps each sample's ranking of the classes. So the
    first sample's ranking suggests a permutation, which must then explain the other samples too.
    """
    if outputs[0].shape[:2] != logits.shape or (logits <= MASKED).any():
        return None
    logits = logits.detach().float().cpu()
    scores = torch.stack(outputs).detach().float().sum(0).reshape(*logits.shape, -1).mean(2).cpu()
    ranking = logits.argsort(dim=1, stable=True)

    def explains_ranking(order: Tensor) -> bool:
        steps = scores[:, order].gather(1, ranking).diff()
        return bool(steps.min() >= -_TOLERANCE * scores.abs().max())

    order = scores[0].argsort(stable=True)[ranking[0].argsort()]
    if explains_ranking(torch.arange(len(order))) or not explains_ranking(order):
        return None
    if len(logits) == 1 and not torch.allclose(scores[:, order], logits, _TOLERANCE):
        return None  # Some order explains any single ranking, so the values must agree too.
    return tuple(order.tolist())
