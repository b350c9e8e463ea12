"""Finding out whether the rows that a layer sees really are the samples, in order.

Shapes cannot tell: a sequence-first transformer with as many tokens as samples looks like any
other layer. So a few samples are backpropagated one at a time, and each must light up its own rows
of the layer and no others. The answer is kept for as long as the model lives.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin._modules import trial_pass
from cuplot_plugin.gradients._graph import graph_of
from cuplot_plugin.gradients._tape import Call, Tape
from cuplot_plugin.gradients.rules._layer import Layer

_PROBE_SAMPLES = 4
# By model, then by a sample's shape and the parameter's name. 0: the rows are not the samples'.
_known: WeakKeyDictionary[nn.Module, dict[tuple[torch.Size, str], int]] = WeakKeyDictionary()


def rows_per_sample(
    model: nn.Module, inputs: Tensor, parameters: Collection[Tensor]
) -> dict[Tensor, int]:
    """How many consecutive rows of each parameter's layer belong to one sample, or 0."""
    known = _known.setdefault(model, {})
    wanted = set(parameters)
    keys = {p: (inputs.shape[1:], name) for name, p in model.named_parameters() if p in wanted}
    if not known.keys() >= set(keys.values()):
        found = _probe(model, inputs[:_PROBE_SAMPLES], wanted)
        known.update({key: found.get(parameter, 0) for parameter, key in keys.items()})
    return {parameter: known[key] for parameter, key in keys.items()}


class _ConstantStatistics(Tape):
    """Passes no gradient through batch statistics: the one interaction that the rules allow."""

    def _compute(
        self, func: Callable[..., Tensor], layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        if layer.input is None or not layer.mixes_samples:
            return func(*args, **kwargs)
        axes = [0, *range(2, layer.input.dim())]
        variance, mean = torch.var_mean(layer.input.detach().float(), axes)
        weight = kwargs.get("weight")
        dtype = layer.input.dtype if weight is None else weight.dtype
        kwargs = kwargs | {"training": False}
        return F.batch_norm(layer.input, mean.to(dtype), variance.to(dtype), **kwargs)


def _probe(model: nn.Module, inputs: Tensor, parameters: Collection[Tensor]) -> dict[Tensor, int]:
    count = len(inputs)
    tangled: set[Call] = set()

    def visit(sample: int, call: Call, grad_output: Tensor) -> None:
        if len(grad_output) % count == 0:
            lit = grad_output.reshape(count, -1).any(1)
            if not (lit[:sample].any() or lit[sample + 1 :].any()):
                return
        tangled.add(call)

    tape = _ConstantStatistics(parameters)
    with trial_pass(model, inputs):
        try:
            with tape:
                logits = model(inputs.clone())
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, ValueError):  # a model for one batch size only
            return {}
        # Unequal weights: the plain sum of a softmax's outputs has no gradient.
        losses = (logits * torch.rand_like(logits)).reshape(count, -1).sum(1)
        for sample, loss in enumerate(losses):
            tape.replay(loss, partial(visit, sample))
    uses = tape.sole_uses(graph_of(losses))
    tape.release()
    return {p: call.rows // count for p, call in uses.items() if call not in tangled}
