"""‖G − g_i‖₁ (Eq. 4 to 6): choosing a path for each parameter, and adding the paths up."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, get_gradient_edge

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.modules import (
    at_least_float32,
    buffers_preserved,
    check_batch,
    describe,
    output_of,
    unwrapped,
)
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.forms import Products
from cuplot_plugin.gradients.graph import graph_of, hides_layers
from cuplot_plugin.gradients.layout import rows_per_sample
from cuplot_plugin.gradients.one_by_one import (
    Differentiate,
    by_accumulation,
    by_autograd,
    one_by_one,
)
from cuplot_plugin.gradients.rules.layer import Rows
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.gradients.tape import Call, Tape

LossFunction = Callable[[Tensor], Tensor]
REFERENCES = ("mean", "sum")


def gradient_distance(
    model: nn.Module,
    inputs: Tensor,
    loss_fn: LossFunction,
    reference: str = "mean",
    exact: bool = False,
    *,
    backend: str = "auto",
) -> Tensor:
    """The (n,) distances ‖G − g_i‖₁, over the parameters that require grad.

    `loss_fn` maps the model's logits to (n,) losses. g_i is the gradient of sample i's loss, and
    G is their "mean" or "sum". Where samples interact, through batch statistics or through
    `loss_fn`, g_i is sample i's share of the batch's gradient; `exact=True` takes one backward
    pass per sample there instead. The model's weights, buffers, modes and `.grad` stay as they are.

    `backend` is "torch", "triton", or "auto": Triton on CUDA, and PyTorch elsewhere.
    """
    if reference not in REFERENCES:
        raise unknown("reference", reference, REFERENCES)
    check_batch(inputs)
    model = unwrapped(model)
    with torch.inference_mode(False), torch.enable_grad(), buffers_preserved(model):
        inputs = inputs.detach()
        scorer = Scorer(model, inputs, list(model.parameters()), Backend(backend))
        with scorer.tape:
            logits = output_of(model, inputs)
        return scorer.distances(logits, loss_fn, None, reference, exact)


class Scorer:
    """Scores the forward pass made under `tape`, once, and leaves its graph for a training step."""

    def __init__(
        self, model: nn.Module, inputs: Tensor, parameters: Collection[Tensor], backend: Backend
    ) -> None:
        self._model, self._inputs, self._backend = model, inputs, backend
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self._parameters:
            raise InputError(
                "None of the parameters to score over requires grad. Call requires_grad_() on "
                "those that you adapt, or choose another CURRICULUM.PARAMETERS."
            )
        self.tape = Tape(self._parameters, survey(model, inputs).recomputes)

    def distances(
        self,
        logits: Tensor,
        loss_fn: LossFunction,
        index: Tensor | None,
        reference: str,
        exact: bool,
    ) -> Tensor:
        """The distances of the samples in `index`, from their losses alone and their own G."""
        count, mean = len(self._inputs), reference == "mean"
        every_loss = checked_losses(loss_fn, logits, count)
        if not every_loss.requires_grad:
            raise InputError(
                "The losses do not depend on the parameters. Do not detach the logits in loss_fn, "
                "or run the model under no_grad."
            )
        losses = every_loss if index is None else every_loss[index]
        total = at_least_float32(torch.zeros_like(losses))
        try:
            if len(losses) == 1:  # G = g_1
                return total
            graph = graph_of(losses)
            if hides_layers(graph):
                differentiate = partial(by_accumulation, list(self._model.parameters()))
                return self._slowly(losses, self._parameters, mean, differentiate, exact)
            served = set()
            if not (exact and (self.tape.mixes_samples or _couples(every_loss, logits))):
                served = self._add_by_rule(total, losses, graph, Rows(count, index), mean, exact)
            used = (p for p in self._parameters if get_gradient_edge(p).node in graph)
            rest = [parameter for parameter in used if parameter not in served]
            return total + self._slowly(losses, rest, mean, by_autograd, exact) if rest else total
        finally:
            self.tape.release()

    def _add_by_rule(
        self,
        total: Tensor,
        losses: Tensor,
        graph: Counter[Node],
        rows: Rows,
        mean: bool,
        exact: bool,
    ) -> set[Tensor]:
        """Add the part of every parameter that a rule is right for, and return those."""
        calls = self.tape.sole_uses(graph)
        layout = rows_per_sample(self._model, self._inputs, calls, afresh=exact)
        ruled = {p for p, each in layout.items() if 0 < calls[p].rows == each * rows.count}
        idle = calls.keys() - layout.keys()  # these need no layout while they get no gradient

        def visit(call: Call, grad_output: Tensor) -> None:
            for use in call.uses:
                if use.parameter in ruled:
                    form = use.describe(grad_output, rows)
                    total.add_(self._backend.distances(form, mean).to(total.device))
                elif use.parameter in idle and grad_output.any():
                    idle.remove(use.parameter)

        with torch.autocast(losses.device.type, enabled=False):
            self.tape.replay(losses.sum(), visit)
        return ruled | idle

    def _slowly(
        self,
        losses: Tensor,
        parameters: list[Tensor],
        mean: bool,
        differentiate: Differentiate,
        asked_for: bool,
    ) -> Tensor:
        self._backend.used.add("per-sample")
        if not asked_for:
            name = next((n for n, p in self._model.named_parameters() if p is parameters[0]), "one")
            warnings.warn(
                "The score takes a backward pass for each sample, as no one-pass rule fits "
                f"{name} ({len(parameters)} parameters in all). To avoid that, "
                "freeze them, or set CURRICULUM.PARAMETERS to norm or head.",
                stacklevel=2,
            )
        with torch.autocast(losses.device.type, enabled=False):
            return one_by_one(losses, parameters, mean, differentiate)


def over_class_vectors(
    logits: Tensor, features: Tensor, loss_fn: LossFunction, index: Tensor
) -> Products:
    """g_i = ∂ℓ_i/∂logits × featuresᵀ, for a head that may have no parameter to watch."""
    logits = at_least_float32(logits.detach()).requires_grad_()
    (delta,) = torch.autograd.grad(
        checked_losses(loss_fn, logits, len(logits))[index].sum(), logits
    )
    return Products.pointwise(delta[index, None], features.detach()[index, None])


def checked_losses(loss_fn: LossFunction, logits: Tensor, count: int) -> Tensor:
    losses = loss_fn(logits)
    if not isinstance(losses, Tensor) or losses.shape != (count,):
        raise InputError(
            f"loss_fn returned {describe(losses)}. It must return one loss for each sample, of "
            f"shape ({count},): use reduction='none'."
        )
    return losses


def _couples(losses: Tensor, logits: object) -> bool:
    """Whether a sample's loss may depend on another sample's logits."""
    if not isinstance(logits, Tensor) or logits.shape[:1] != losses.shape:
        return True
    for sample, loss in enumerate(losses):
        (gradient,) = torch.autograd.grad(loss, logits, retain_graph=True, materialize_grads=True)
        if gradient[:sample].any() or gradient[sample + 1 :].any():
            return True
    return False
