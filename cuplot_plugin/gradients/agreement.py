"""How far samples' gradients agree, over the scales and shifts of normalisation layers."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.gradients.backends.torch_backend import whole
from cuplot_plugin.gradients.graph import graph_of, hides_layers
from cuplot_plugin.gradients.layout import rows_per_sample
from cuplot_plugin.gradients.one_by_one import (
    Differentiate,
    by_accumulation,
    by_autograd,
    flat_gradient,
)
from cuplot_plugin.gradients.rules.layer import Rows
from cuplot_plugin.gradients.tape import Call, Tape


class Agreement(NamedTuple):
    mean: float
    error: float  # its standard error, were the groups' gradients unrelated


def agreement(gradients: Tensor, groups: Tensor) -> Agreement:
    """The mean cosine of (n, P) gradients, over the pairs whose (n,) `groups` differ.

    A group counts as one observation in the error, since its members may be copies of each other.
    With one group, or gradients that are not finite, there is no evidence: it is 0 ± 1.
    """
    unit, together = F.normalize(gradients, dim=1), groups[:, None] == groups
    with torch.autocast(gradients.device.type, enabled=False):
        cosines, members = (unit @ unit.T).masked_fill(together, 0), together.to(unit.dtype)
        # Each entry becomes the sum over its two groups, which is then counted once for the two.
        sums, sizes = members @ cosines @ members, members.sum(1)
    variance = 2 * (sums.square() / sizes.outer(sizes)).sum()
    both = torch.stack([cosines.sum(), variance.sqrt()]) / (~together).sum()
    mean, error = both.tolist()
    return Agreement(mean, error) if math.isfinite(mean + error) else Agreement(0.0, 1.0)


class SampleGradients:
    """Of the forward pass that is made under `tape`. One backward pass gives them."""

    def __init__(self, model: nn.Module, inputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._model, self._inputs, self._parameters = model, inputs, parameters
        self.tape = Tape(parameters)

    def backward(
        self, losses: Tensor, summed: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor | None]]:
        """The (n, P) gradients of the (n,) losses, and that of their sum for each of `summed`.

        P covers the parameters that a one-pass rule fits, or all if it fits none.
        """
        graph, rows, parts = graph_of(losses), Rows(len(losses), None), list[Tensor]()
        calls = {} if hides_layers(graph) else self.tape.sole_uses(graph)
        layout = rows_per_sample(self._model, self._inputs, calls, afresh=False)
        ruled = {p for p, each in layout.items() if 0 < calls[p].rows == each * rows.count}

        def visit(call: Call, grad_output: Tensor) -> None:
            uses = (use for use in call.uses if use.parameter in ruled)
            parts.extend(whole(use.describe(grad_output, rows)).to(losses.device) for use in uses)

        try:
            with torch.autocast(losses.device.type, enabled=False):
                if not ruled:
                    return self._one_by_one(losses), summed_gradients(self._model, losses, summed)
                totals = self.tape.differentiate(losses.sum(), summed, visit)
                return torch.cat(parts, 1), totals
        finally:
            self.tape.release()

    def _one_by_one(self, losses: Tensor) -> Tensor:
        warnings.warn(
            "Agreement takes a backward pass for each sample, as no one-pass rule fits the "
            "model's normalisation layers. Turn off re-entrant checkpointing, and keep the batch "
            "in the first axis.",
            stacklevel=2,
        )
        differentiate = _differentiation(self._model, losses)
        return torch.stack([flat_gradient(self._parameters, differentiate, one) for one in losses])


def summed_gradients(
    model: nn.Module, losses: Tensor, parameters: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """Those of the losses' sum, with no per-sample work."""
    with torch.autocast(losses.device.type, enabled=False):
        return _differentiation(model, losses)(losses.sum(), parameters) if parameters else ()


def _differentiation(model: nn.Module, losses: Tensor) -> Differentiate:
    hidden = hides_layers(graph_of(losses))
    return partial(by_accumulation, list(model.parameters())) if hidden else by_autograd
