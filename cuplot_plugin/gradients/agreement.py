"""How far the samples' gradients agree, over the scales and shifts of normalisation layers."""

import math
import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import SlowGradientWarning
from cuplot_plugin.gradients.backends.torch_backend import channelwise_gradients
from cuplot_plugin.gradients.graph import graph_of, has_reentrant_checkpoint
from cuplot_plugin.gradients.layout import check_rules
from cuplot_plugin.gradients.rules.layer import Rows
from cuplot_plugin.gradients.slow_path import differentiate, flat_gradient
from cuplot_plugin.gradients.tape import Call, Tape


class Agreement(NamedTuple):
    mean: float
    error: float  # The mean's standard error, if the groups' gradients were unrelated.


def agreement(gradients: Tensor, groups: Tensor) -> Agreement:
    """Return the mean cosine of the (n, P) gradients, over the pairs whose (n,) `groups` differ.

    A group counts as one observation in the error, since its members may be copies of each other.
    With one group, or gradients that are not finite, there is no evidence, and it returns 0 ± 1.
    """
    directions, same_group = F.normalize(gradients, dim=1), groups[:, None] == groups
    with torch.autocast(gradients.device.type, enabled=False):
        cosines = (directions @ directions.T).masked_fill(same_group, 0)
        members = same_group.to(cosines.dtype)
        # Entry (i, j) sums the cosines between i's group and j's. Dividing by the two groups' sizes
        # then counts that sum once.
        sums, sizes = members @ cosines @ members, members.sum(1)
    variance = 2 * (sums.square() / sizes.outer(sizes)).sum()
    mean, error = (torch.stack([cosines.sum(), variance.sqrt()]) / (~same_group).sum()).tolist()
    return Agreement(mean, error) if math.isfinite(mean + error) else Agreement(0.0, 1.0)


class SampleGradients:
    """The per-sample gradients of the forward pass that is made inside `with self.tape`."""

    def __init__(self, model: nn.Module, inputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._model, self._inputs, self._parameters = model, inputs, parameters
        self.tape = Tape(parameters)

    def backward(
        self, losses: Tensor, summed: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor | None]]:
        """Return the (n, P) gradients of the (n,) losses, and their sum's for each of `summed`.

        P covers the parameters that a one-pass rule fits, or all of them if it fits none.
        """
        graph, rows, parts = graph_of(losses), Rows(len(losses), None), list[Tensor]()
        calls = {} if has_reentrant_checkpoint(graph) else self.tape.sole_uses(graph)
        has_rule = check_rules(self._model, self._inputs, calls)

        def visit(call: Call, grad_output: Tensor) -> None:
            for use in call.uses:
                if has_rule.get(use.parameter):
                    form = use.describe(grad_output, rows)
                    parts.append(channelwise_gradients(form).to(losses.device))

        with closing(self.tape), torch.autocast(losses.device.type, enabled=False):
            if any(has_rule.values()):
                totals = self.tape.backward(losses.sum(), visit, summed, retain_graph=False)
                return torch.cat(parts, 1), totals
            warnings.warn(
                "Agreement takes a backward pass for each sample, as no one-pass rule fits the "
                "model's normalisation layers. Turn off re-entrant checkpointing, and keep the "
                "batch in the first axis.",
                SlowGradientWarning,
                stacklevel=2,
            )
            gradients = [flat_gradient(self._model, loss, self._parameters) for loss in losses]
            return torch.stack(gradients), summed_gradients(self._model, losses, summed)


def summed_gradients(
    model: nn.Module, losses: Tensor, parameters: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """Return the gradients of the losses' sum, with no per-sample work."""
    with torch.autocast(losses.device.type, enabled=False):
        return differentiate(model, losses.sum(), parameters) if parameters else ()
