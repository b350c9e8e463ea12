"""One trial pass, forward and back, which shows what a model does to its gradients."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cuplot_plugin.base.errors import is_out_of_memory
from cuplot_plugin.base.modules import NEED_AN_INPUT_GRADIENT, output_of, trial_pass
from cuplot_plugin.gradients.graph import graph_of, hides_layers
from cuplot_plugin.gradients.one_by_one import by_accumulation


@dataclass(frozen=True)
class Survey:
    recomputes: bool = False  # layers run again in the backward pass, as under checkpointing
    still: tuple[str, ...] = ()  # parameters that require grad and get none, though their layer ran


_known: WeakKeyDictionary[nn.Module, Survey] = WeakKeyDictionary()


def survey(model: nn.Module, inputs: Tensor) -> Survey:
    """From here on, `output_of` gives the model's re-entrant checkpoints a gradient."""
    if model not in _known:
        try:
            _known[model] = _surveyed(model, inputs[:2])
        except (RuntimeError, AssertionError, ValueError) as error:  # the real pass will tell
            if is_out_of_memory(error):
                raise
            return Survey()
    return _known[model]


def gradients_of(
    model: nn.Module, loss: Tensor, parameters: Sequence[Tensor], retain: bool = False
) -> list[Tensor]:
    """As torch.autograd.grad, which re-entrant checkpoints refuse. It is 0 for what is unused."""
    if model not in NEED_AN_INPUT_GRADIENT:
        return list(torch.autograd.grad(loss, parameters, None, retain, materialize_grads=True))
    found = zip(
        parameters, by_accumulation(list(model.parameters()), loss, parameters), strict=True
    )
    return [torch.zeros_like(p) if gradient is None else gradient for p, gradient in found]


@torch.enable_grad()
def _surveyed(model: nn.Module, inputs: Tensor) -> Survey:
    learning = {name: p for name, p in model.named_parameters() if p.requires_grad}
    inputs = inputs.detach().clone().requires_grad_(inputs.is_floating_point())
    with trial_pass(model, inputs), _counting_calls(model) as calls:
        leaves = tree_leaves(output_of(model, inputs))
        outputs = [y.float().sum() for y in leaves if isinstance(y, Tensor) and y.requires_grad]
        if not (outputs and learning):
            return Survey()
        total, forward = torch.stack(outputs).sum(), calls.copy()
        if hides_layers(graph_of(total)):
            NEED_AN_INPUT_GRADIENT.add(model)
            gradients = by_accumulation(list(model.parameters()), total, list(learning.values()))
        else:
            gradients = torch.autograd.grad(total, list(learning.values()), allow_unused=True)
    ran = {parameter for layer in forward for parameter in layer.parameters(recurse=False)}
    pairs = zip(learning.items(), gradients, strict=True)
    return Survey(calls != forward, tuple(name for (name, p), g in pairs if g is None and p in ran))


@contextmanager
def _counting_calls(model: nn.Module) -> Iterator[Counter[nn.Module]]:
    calls = Counter[nn.Module]()

    def count(layer: nn.Module, _: Any) -> None:
        calls[layer] += 1

    with ExitStack() as hooks:
        for layer in model.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(layer.register_forward_pre_hook(count))
        yield calls
