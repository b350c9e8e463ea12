"""A model's classifier layer, and the features that go into it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, logits_of, trial_pass

_HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "cdist", "cosine_similarity"}


class _Calls(TorchFunctionMode):
    """The layers that ran, and whether a matrix product outside any layer came after the last."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[tuple[nn.Module, Tensor]] = []
        self.ends_in_a_product = False

    def note(self, layer: nn.Module, _: Any, output: Tensor) -> None:
        self.outputs.append((layer, output))
        self.ends_in_a_product = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        self.ends_in_a_product |= getattr(func, "__name__", "") in _PRODUCTS
        return func(*args, **kwargs or {})


@dataclass(frozen=True)
class Head:
    model: nn.Module
    name: str  # of the layer

    @property
    def layer(self) -> Any:
        return self.model.get_submodule(self.name)

    def forward(self, inputs: Tensor, twin: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """Logits (n, c), and the head's input (n, r), averaged over any positions.

        They are the model's, or those of a `twin` such as its teacher.
        """
        model = self.model if twin is None else twin
        layer = model.get_submodule(self.name)
        seen: list[Tensor] = []

        def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            seen.append((*args, *kwargs.values())[0])

        with layer.register_forward_pre_hook(keep, with_kwargs=True):
            logits = logits_of(model, inputs)
        rows = at_least_float32(
            seen[-1] if isinstance(layer, nn.Linear) else seen[-1].movedim(1, -1)
        )
        return logits, rows.reshape(len(inputs), -1, rows.shape[-1]).mean(1)

    def freeze(self) -> None:
        self.layer.requires_grad_(False)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError(
                "There is nothing to adapt: the model is only a classifier layer, which stays "
                "fixed. Use a deeper model, or cuplot with CUPLOT.ADAPT_HEAD true."
            )


def find_head(model: nn.Module, inputs: Tensor) -> Head:
    """The layer that gives the logits, or else of the last to run.

    The order in which layers are declared says nothing, so this watches a forward pass.
    """
    names: dict[nn.Module, str] = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, _HEADS)
    }
    with ExitStack() as hooks, trial_pass(model, inputs), torch.no_grad(), _Calls() as calls:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(calls.note))
        logits = logits_of(model, inputs)
    for layer, output in calls.outputs:
        if output is logits:
            return Head(model, names[layer])
    if not calls.outputs or calls.ends_in_a_product:
        raise InputError(
            "The model's logits come from no nn.Linear or convolution module, so its head and its "
            "features cannot be found. Make the classifier one of those or a subclass of one, "
            "outside TorchScript; or use a method that needs no head, such as tent."
        )
    return Head(model, names[calls.outputs[-1][0]])
