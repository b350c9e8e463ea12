"""‖G − g_i‖₁ (Eq. 4 to 6): each parameter takes its rule or the slow path, and the parts add up."""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import closing

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from cuplot_plugin.base.errors import InputError, SlowGradientWarning, unknown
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
from cuplot_plugin.gradients.graph import graph_of, has_reentrant_checkpoint
from cuplot_plugin.gradients.layout import check_rules
from cuplot_plugin.gradients.rules.layer import Rows
from cuplot_plugin.gradients.slow_path import slow_distances
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.gradients.tape import Call, Tape

LossFunction = Callable[[Tensor], Tensor]
REFERENCES = ("mean", "sum")
_NO_GRADIENT = (
    "The losses do not depend on the parameters. Do not detach the logits in loss_fn, or run the "
    "model under no_grad."
)


def gradient_distance(
    model: nn.Module,
    inputs: Tensor,
    loss_fn: LossFunction,
    reference: str = "mean",
    exact: bool = False,
    *,
    backend: str = "auto",
) -> Tensor:
    """Return the (n,) distances ‖G − g_i‖₁ between each sample's gradient g_i and the batch's G.

    Args:
        model: Any module. Its parameters that require grad are scored. Its weights, buffers, modes
            and `.grad` stay as they are.
        inputs: The batch of n samples.
        loss_fn: A function from the model's logits to the (n,) losses.
        reference: Whether G is the "mean" or the "sum" of the g_i.
        exact: Where samples interact, through batch statistics or `loss_fn`, g_i is by default
            sample i's part of the batch's gradient. True takes the gradient of sample i's loss
            there instead, at one backward pass per sample.
        backend: "torch", "triton", or "auto", which is Triton on CUDA and PyTorch elsewhere.

    Example:
        >>> loss_fn = lambda logits: F.cross_entropy(logits, logits.argmax(1), reduction="none")
        >>> most_consistent_first = gradient_distance(model, images, loss_fn).argsort()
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
        if _has_no_gradient(logits):
            raise InputError(_NO_GRADIENT)
        return scorer.distances(logits, loss_fn, None, reference, exact)


class Scorer:
    """Scores the forward pass made inside `with self.tape`, and keeps its graph for a step."""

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
        """Return the distances of the samples in `index` from their own G. Call it only once."""
        all_losses = checked_losses(loss_fn, logits, len(self._inputs))
        losses = all_losses if index is None else all_losses[index]
        if _has_no_gradient(logits):  # Every g_i is 0. The method can still predict.
            self.tape.close()
            warnings.warn(f"Every sample gets the same score. {_NO_GRADIENT}", RuntimeWarning, 2)
            return at_least_float32(torch.zeros_like(losses))
        if not all_losses.requires_grad:
            raise InputError(_NO_GRADIENT)
        total, mean = at_least_float32(torch.zeros_like(losses)), reference == "mean"
        with closing(self.tape):
            if len(losses) == 1:  # G = g_1
                return total
            graph, remaining = graph_of(losses), self._parameters
            if not has_reentrant_checkpoint(graph):
                remaining = [p for p in remaining if get_gradient_edge(p).node in graph]
                if not (exact and (self.tape.mixes_samples or _mixes_samples(all_losses, logits))):
                    calls = self.tape.sole_uses(graph)
                    done = self._add_by_rules(total, losses, calls, index, mean, exact)
                    remaining = [p for p in remaining if p not in done]
            if not remaining:
                return total
            self._backend.used.add("per-sample")
            if not exact:
                self._warn_of_slow_path(remaining)
            with torch.autocast(losses.device.type, enabled=False):
                return total + slow_distances(self._model, losses, remaining, mean)

    def _add_by_rules(
        self,
        total: Tensor,
        losses: Tensor,
        calls: Mapping[Tensor, Call],
        index: Tensor | None,
        mean: bool,
        exact: bool,
    ) -> set[Tensor]:
        """Add to `total` the part of each parameter whose rule applies, and return those."""
        rows = Rows(len(self._inputs), index)
        has_rule = check_rules(self._model, self._inputs, calls, use_cache=not exact)
        # The probe gave these no gradient. They add nothing, unless they get one now.
        unreached = calls.keys() - has_rule.keys()

        def visit(call: Call, grad_output: Tensor) -> None:
            for use in call.uses:
                if has_rule.get(use.parameter):
                    form = use.describe(grad_output, rows)
                    total.add_(self._backend.distances(form, mean).to(total.device))
                elif use.parameter in unreached and grad_output.any():
                    unreached.remove(use.parameter)

        with torch.autocast(losses.device.type, enabled=False):
            self.tape.backward(losses.sum(), visit)
        return unreached | {parameter for parameter in has_rule if has_rule[parameter]}

    def _warn_of_slow_path(self, parameters: list[Tensor]) -> None:
        names: dict[Tensor, str] = {p: name for name, p in self._model.named_parameters()}
        warnings.warn(
            "The score takes a backward pass for each sample, as no one-pass rule fits "
            f"{names.get(parameters[0], 'one')} ({len(parameters)} parameters in all). To avoid "
            "that, freeze them, or set CURRICULUM.PARAMETERS to norm or head.",
            SlowGradientWarning,
            stacklevel=2,
        )


def over_class_vectors(
    logits: Tensor, features: Tensor, loss_fn: LossFunction, index: Tensor
) -> Products:
    """Describe g_i = ∂ℓ_i/∂logits × featuresᵀ, for a head that may have no parameter to watch."""
    logits = at_least_float32(logits.detach()).requires_grad_()
    losses = checked_losses(loss_fn, logits, len(logits))
    (delta,) = torch.autograd.grad(losses[index].sum(), logits)
    return Products.pointwise(delta[index, None], features.detach()[index, None])


def checked_losses(loss_fn: LossFunction, logits: Tensor, count: int) -> Tensor:
    """Return `loss_fn(logits)`, which must hold one loss for each of `count` samples."""
    losses = loss_fn(logits)
    if not isinstance(losses, Tensor) or losses.shape != (count,):
        raise InputError(
            f"loss_fn returned {describe(losses)}. It must return one loss for each sample, of "
            f"shape ({count},): use reduction='none'."
        )
    return losses


def _has_no_gradient(logits: object) -> bool:
    return isinstance(logits, Tensor) and not logits.requires_grad


def _mixes_samples(losses: Tensor, logits: object) -> bool:
    """Return whether a sample's loss may depend on another sample's logits."""
    if not isinstance(logits, Tensor) or logits.shape[:1] != losses.shape:
        return True
    for sample, loss in enumerate(losses):
        (gradient,) = torch.autograd.grad(loss, logits, retain_graph=True, materialize_grads=True)
        if gradient[:sample].any() or gradient[sample + 1 :].any():
            return True
    return False
