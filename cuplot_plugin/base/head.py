"""A model's classifier, and the features that go into it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, compute_logits, trial_pass

_AT_ONCE = 256  # classes whose slopes one backward pass gives
Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Head:
    """A linear or convolution layer."""

    model: nn.Module
    name: str  # of the layer
    others: tuple[str, ...] = ()  # whose outputs join the layer's, as in a distilled DeiT
    order: tuple[int, ...] | None = None  # each class's row of the layer, if they are reordered

    @property
    def layer(self) -> Any:
        return self.model.get_submodule(self.name)

    def parameters(self) -> list[nn.Parameter]:
        layers = map(self.model.get_submodule, (self.name, *self.others))
        return list(nn.ModuleList(layers).parameters())

    def weights(self) -> Tensor:
        """With a row for each of the head's outputs."""
        return self.layer.weight

    def rows(self) -> tuple[Tensor, Tensor]:
        """The (c, r) weights and (c,) biases, in the order of the model's classes."""
        weight, bias = at_least_float32(self.layer.weight).flatten(1), self.layer.bias
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return (
            (weight, bias) if self.order is None else (weight[[*self.order]], bias[[*self.order]])
        )

    def forward(self, inputs: Tensor, twin: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """Logits (n, c), and the head's input (n, r), averaged over any positions.

        They are the model's, or those of a `twin` such as its teacher.
        """
        logits, seen = self.watch(inputs, self.model if twin is None else twin, lambda x: x)
        features = at_least_float32(self._channels_last(seen))
        return logits, _by_position(features, len(inputs)).mean(1)

    def slopes(self, inputs: Tensor) -> Tensor:
        """(c, r): what a change of the features does to the logits, through any mask or scale."""
        with trial_pass(self.model, inputs), torch.enable_grad():
            logits, seen = self.watch(inputs[[0, -1]], self.model, as_leaf)
            found = []
            for classes in torch.arange(logits.shape[1], device=logits.device).split(_AT_ONCE):
                picks = torch.nn.functional.one_hot(classes, logits.shape[1]).to(logits)
                (some,) = torch.autograd.grad(logits[0], seen, picks, True, is_grads_batched=True)
                found += [_by_position(self._channels_last(one), len(logits))[0] for one in some]
        return at_least_float32(torch.stack(found)).sum(1)

    def freeze(self) -> None:
        nn.ParameterList(self.parameters()).requires_grad_(False)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError(
                "There is nothing to adapt: the model is only a classifier layer, which stays "
                "fixed. Use a deeper model, or cuplot with CUPLOT.ADAPT_HEAD true."
            )

    def watch(self, inputs: Tensor, model: nn.Module, change: Change) -> tuple[Tensor, Tensor]:
        """The logits, and the head's input. The head gets that after `change`."""
        seen: list[Tensor] = []

        def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            seen.append(change((*args, *kwargs.values())[0]))
            if args:
                return (seen[-1], *args[1:]), kwargs
            return args, kwargs | {next(iter(kwargs)): seen[-1]}

        with model.get_submodule(self.name).register_forward_pre_hook(keep, with_kwargs=True):
            return compute_logits(model, inputs), seen[-1]

    def _channels_last(self, seen: Tensor) -> Tensor:
        return seen if isinstance(self.layer, nn.Linear) else seen.movedim(1, -1)


def as_leaf(features: Tensor) -> Tensor:
    return features.detach().requires_grad_()


def _by_position(channels_last: Tensor, count: int) -> Tensor:
    return channels_last.reshape(count, -1, channels_last.shape[-1])
