"""Finding out whether the rows that a layer sees really are the samples, in order.

Shapes cannot tell: a sequence-first transformer with as many tokens as samples looks like any
other layer. So a few samples are backpropagated one at a time, and each must light up its own rows
of the layer and no others. The answer is kept with the model, by input shape and modes.
"""

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cuplot_plugin.base.modules import output_of, trial_pass
from cuplot_plugin.gradients.graph import graph_of
from cuplot_plugin.gradients.rules.layer import Layer
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.gradients.tape import Call, Tape

# With one sample twice, no sorting by content leaves the rows where they were.
_PROBE = (0, 1, 0, 2)
_known: WeakKeyDictionary[nn.Module, dict[Hashable, int]] = WeakKeyDictionary()


def rows_per_sample(
    model: nn.Module, inputs: Tensor, parameters: Collection[Tensor], afresh: bool
) -> dict[Tensor, int]:
    """How many consecutive rows of each parameter's layer belong to one sample, or 0 if none do.

    A parameter is left out if its layer got no gradient, and so showed nothing.
    """
    known = {} if afresh else _known.setdefault(model, {})
    situation = inputs.shape[1:], bytes(module.training for module in model.modules())
    wanted = set(parameters)
    keys = {p: (situation, name) for name, p in model.named_parameters() if p in wanted}
    if not known.keys() >= set(keys.values()):
        found = _probe(model, inputs[[at % len(inputs) for at in _PROBE]], wanted)
        known.update({key: found[p] for p, key in keys.items() if p in found})
    return {parameter: known[key] for parameter, key in keys.items() if key in known}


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
        # A checkpoint must see the tensors that it will see again, and none of this call's.
        func(*args, **kwargs)
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            kwargs = kwargs | {"training": False}
            return F.batch_norm(layer.input, mean.to(dtype), variance.to(dtype), **kwargs)


def _probe(model: nn.Module, inputs: Tensor, parameters: Collection[Tensor]) -> dict[Tensor, int]:
    count, found = len(inputs), dict.fromkeys(parameters, 0)
    lit: set[Call] = set()
    tangled: set[Call] = set()

    def visit(sample: int, call: Call, grad_output: Tensor) -> None:
        if call.rows % count:
            tangled.add(call)
            return
        for owner, has_gradient in enumerate(grad_output.reshape(count, -1).any(1).tolist()):
            if has_gradient:
                (lit if owner == sample else tangled).add(call)

    tape = _ConstantStatistics(parameters, survey(model, inputs).recomputes)
    with trial_pass(model, inputs):
        try:
            with tape:
                leaves = tree_leaves(output_of(model, inputs))
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, ValueError):  # a model for one batch size only
            return found
        outputs = [y for y in leaves if isinstance(y, Tensor) and y.requires_grad]
        if not outputs or any(y.shape[:1] != (count,) for y in outputs):
            return found
        # Unequal weights: the plain sum of a softmax's outputs has no gradient.
        rows = torch.cat([y.reshape(count, -1) for y in outputs], 1)
        weights = torch.rand(rows.shape, generator=torch.Generator().manual_seed(0))
        losses = (rows * weights.to(rows)).sum(1)
        for sample, loss in enumerate(losses):
            tape.replay(loss, partial(visit, sample))
    for parameter, call in tape.sole_uses(graph_of(losses)).items():
        if call in lit and call not in tangled:
            found[parameter] = call.rows // count
        elif call not in tangled:
            del found[parameter]
    tape.release()
    return found
