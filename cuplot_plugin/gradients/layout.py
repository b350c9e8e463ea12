"""Finding out whether the rows that a layer sees really are the samples, in order.

Shapes cannot tell: a sequence-first transformer with as many tokens as samples looks like any
other layer. So a few samples are backpropagated one at a time, and each must give a gradient to its
own rows of the layer and to no others. The answer is cached by model, input shape and modes.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.modules import trial_pass
from cuplot_plugin.gradients.graph import graph_of
from cuplot_plugin.gradients.rules.layer import Layer
from cuplot_plugin.gradients.survey import differentiable_outputs, survey
from cuplot_plugin.gradients.tape import Call, Tape

# Sample 0 comes twice, so that a model which sorts its rows by content must move some of them.
_PROBE_SAMPLES = (0, 1, 0, 2)
_cache: WeakKeyDictionary[nn.Module, dict[Hashable, int]] = WeakKeyDictionary()


def check_rules(
    model: nn.Module, inputs: Tensor, calls: Mapping[Tensor, Call], use_cache: bool = True
) -> dict[Tensor, bool]:
    """Return whether each parameter's rule applies: its layer must see the samples in order.

    A parameter is left out if its layer got no gradient in the probe, which then shows nothing.
    """
    rows_per_sample = _cache.setdefault(model, {}) if use_cache else {}
    situation = inputs.shape[1:], bytes(module.training for module in model.modules())
    keys = {p: (situation, name) for name, p in model.named_parameters() if p in calls}
    if any(key not in rows_per_sample for key in keys.values()):
        probed = _probe(model, inputs[[i % len(inputs) for i in _PROBE_SAMPLES]], set(calls))
        rows_per_sample.update({key: probed[p] for p, key in keys.items() if p in probed})
    return {
        parameter: 0 < calls[parameter].rows == rows_per_sample[key] * len(inputs)
        for parameter, key in keys.items()
        if key in rows_per_sample
    }


def _probe(model: nn.Module, inputs: Tensor, parameters: Collection[Tensor]) -> dict[Tensor, int]:
    """Return how many consecutive rows of each parameter's layer belong to one sample, or 0."""
    count, rows_per_sample = len(inputs), dict.fromkeys(parameters, 0)
    reached, mixed = set[Call](), set[Call]()  # A gradient came to the sample's rows, or to others.

    def visit(sample: int, call: Call, grad_output: Tensor) -> None:
        if call.rows % count:
            mixed.add(call)
            return
        for owner, has_gradient in enumerate(grad_output.reshape(count, -1).any(1).tolist()):
            if has_gradient:
                (reached if owner == sample else mixed).add(call)

    tape = _DetachedBatchStatistics(parameters, survey(model, inputs).recomputes)
    with trial_pass(model, inputs):
        try:
            with tape:
                outputs = differentiable_outputs(model, inputs)
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, ValueError):  # The model takes one batch size only.
            return rows_per_sample
        if not outputs or any(output.shape[:1] != (count,) for output in outputs):
            return rows_per_sample
        # The weights are unequal, since the plain sum of a softmax's outputs has no gradient.
        rows = torch.cat([output.reshape(count, -1) for output in outputs], 1)
        weights = torch.rand(rows.shape, generator=torch.Generator().manual_seed(0))
        losses = (rows * weights.to(rows)).sum(1)
        for sample, loss in enumerate(losses):
            tape.backward(loss, partial(visit, sample))
    for parameter, call in tape.sole_uses(graph_of(losses)).items():
        if call in reached and call not in mixed:
            rows_per_sample[parameter] = call.rows // count
        elif call not in mixed:
            del rows_per_sample[parameter]
    tape.close()
    return rows_per_sample


class _DetachedBatchStatistics(Tape):
    """A tape that passes no gradient through batch statistics, which rules allow to mix samples."""

    def _compute(
        self, func: Callable[..., Tensor], layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        if layer.input is None or not layer.mixes_samples:
            return func(*args, **kwargs)
        axes = [0, *range(2, layer.input.dim())]
        variance, mean = torch.var_mean(layer.input.detach().float(), axes)
        weight = kwargs.get("weight")
        dtype = layer.input.dtype if weight is None else weight.dtype
        # A checkpoint must save the tensors of the real call, which it repeats, and none of ours.
        func(*args, **kwargs)
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            kwargs = kwargs | {"training": False}
            return F.batch_norm(layer.input, mean.to(dtype), variance.to(dtype), **kwargs)
