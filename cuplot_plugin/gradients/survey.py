"""One trial pass, forward and backward, which shows how a model treats its gradients."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cuplot_plugin.base.errors import is_out_of_memory
from cuplot_plugin.base.modules import NEED_AN_INPUT_GRADIENT, output_of, trial_pass
from cuplot_plugin.gradients.graph import graph_of, has_reentrant_checkpoint
from cuplot_plugin.gradients.slow_path import differentiate


@dataclass(frozen=True)
class Survey:
    recomputes: bool = False  # Layers run again in the backward pass, as under checkpointing.
    without_gradient: tuple[str, ...] = ()  # They require grad and their layer ran, to no avail.


_cache: WeakKeyDictionary[nn.Module, Survey] = WeakKeyDictionary()


def survey(model: nn.Module, inputs: Tensor) -> Survey:
    """Return what a trial pass on two of the inputs shows. The pass runs once for each model.

    If the model has re-entrant checkpoints, `output_of` makes its inputs require grad from then on.
    The layers inside a checkpoint would otherwise get no gradient.
    """
    if model not in _cache:
        try:
            _cache[model] = _run_trial(model, inputs[:2])
        except (RuntimeError, AssertionError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            return Survey()  # The real pass reports the error, unless it was the batch's size.
    return _cache[model]


def differentiable_outputs(model: nn.Module, inputs: Tensor) -> list[Tensor]:
    """Run the model, and return the tensors that require grad, however its output nests them."""
    leaves = tree_leaves(output_of(model, inputs))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]


@torch.enable_grad()
def _run_trial(model: nn.Module, inputs: Tensor) -> Survey:
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    inputs = inputs.detach().clone().requires_grad_(inputs.is_floating_point())
    with trial_pass(model, inputs), _counting_calls(model) as calls:
        outputs = differentiable_outputs(model, inputs)
        if not trainable:
            return Survey()
        forward_calls = calls.copy()
        total = sum((output.float().sum() for output in outputs), torch.zeros(()))
        if outputs and has_reentrant_checkpoint(graph_of(total)):
            NEED_AN_INPUT_GRADIENT.add(model)
        gradients = differentiate(model, total, list(trainable.values()), retain=False)
    used = {parameter for layer in forward_calls for parameter in layer.parameters(recurse=False)}
    pairs = zip(trainable, gradients, strict=True)
    without_gradient = [name for name, grad in pairs if grad is None and trainable[name] in used]
    return Survey(calls != forward_calls, tuple(without_gradient))


@contextmanager
def _counting_calls(model: nn.Module) -> Iterator[Counter[nn.Module]]:
    calls = Counter[nn.Module]()
    with ExitStack() as hooks:
        for layer in model.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # TorchScript takes no hooks.
                hook = layer.register_forward_pre_hook(lambda module, _: calls.update([module]))
                hooks.enter_context(hook)
        yield calls
