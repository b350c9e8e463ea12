"""A model's classifier, and the features that go into it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, compute_logits, trial_pass

_CLASSES_PER_BACKWARD_PASS = 256
Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Head:
    """A linear or convolution layer that maps r features to c logits. `head_for` returns it."""

    model: nn.Module
    name: str  # This is the layer's name in the model.
    others: tuple[str, ...] = ()  # These layers add to its output, as in a distilled DeiT.
    order: tuple[int, ...] | None = None  # If the model permutes classes, this has each one's row.

    @property
    def layer(self) -> Any:
        """The classifier's module. A bare product, such as CLIP's, has none and raises an error.

        Example:
            >>> class_vectors = head.layer.weight
        """
        return self.model.get_submodule(self.name)

    def forward(self, images: Tensor, twin: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """Return the (n, c) logits and the (n, r) features, averaged over any positions.

        Args:
            images: The batch.
            twin: A copy of the model to run in its place, such as its teacher.

        Example:
            >>> teacher_logits, teacher_features = head.forward(images, make_teacher(model))
        """
        logits, features = self.intercept(images, self.model if twin is None else twin, lambda x: x)
        return logits, self._by_position(at_least_float32(features), len(images)).mean(1)

    def slopes(self, images: Tensor) -> Tensor:
        """Return the (c, r) Jacobian of the logits by the features, through any mask or scale.

        Args:
            images: Any batch. The Jacobian is taken at its first sample.

        Example:
            >>> logit_shift = head.slopes(images) @ features.mean(0)
        """
        with trial_pass(self.model, images), torch.enable_grad():
            logits, features = self.intercept(images[[0, -1]], self.model, as_leaf)
            classes, rows = torch.arange(logits.shape[1], device=logits.device), []
            for chunk in classes.split(_CLASSES_PER_BACKWARD_PASS):
                one_hot = F.one_hot(chunk, len(classes)).to(logits)
                (gradients,) = torch.autograd.grad(
                    logits[0], features, one_hot, retain_graph=True, is_grads_batched=True
                )
                rows += [self._by_position(gradient, len(logits))[0] for gradient in gradients]
        return at_least_float32(torch.stack(rows)).sum(1)

    def freeze(self) -> None:
        """Stop the classifier from learning. A model that has nothing else to learn is refused.

        Example:
            >>> head.freeze()
        """
        nn.ParameterList(self.parameters()).requires_grad_(False)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError(
                "There is nothing to adapt: the model is only a classifier layer, which stays "
                "fixed. Use a deeper model, or cuplot with CUPLOT.ADAPT_HEAD true."
            )

    def parameters(self) -> list[nn.Parameter]:
        layers = map(self.model.get_submodule, (self.name, *self.others))
        return list(nn.ModuleList(layers).parameters())

    def weights(self) -> Tensor:
        """Return the weights as they are stored, with a row for each of the head's outputs."""
        return self.layer.weight

    def rows(self) -> tuple[Tensor, Tensor]:
        """Return the (c, r) weights and (c,) biases, in the order of the model's classes."""
        weight = at_least_float32(self.layer.weight).flatten(1)
        bias = weight.new_zeros(len(weight)) if self.layer.bias is None else self.layer.bias
        if self.order is None:
            return weight, bias
        return weight[list(self.order)], bias[list(self.order)]

    def intercept(self, images: Tensor, model: nn.Module, edit: Edit) -> tuple[Tensor, Tensor]:
        """Run `model` with `edit` applied to the head's input. Return the logits and that input."""
        seen: list[Tensor] = []

        def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            seen.append(edit((*args, *kwargs.values())[0]))
            if args:
                return (seen[-1], *args[1:]), kwargs
            return args, kwargs | {next(iter(kwargs)): seen[-1]}

        with model.get_submodule(self.name).register_forward_pre_hook(hook, with_kwargs=True):
            return compute_logits(model, images), seen[-1]

    def _by_position(self, features: Tensor, count: int) -> Tensor:
        """Reshape the head's input for `count` samples to (n, positions, r)."""
        if not isinstance(self.layer, nn.Linear):
            features = features.movedim(1, -1)
        return features.reshape(count, -1, features.shape[-1])


def as_leaf(features: Tensor) -> Tensor:
    return features.detach().requires_grad_()
