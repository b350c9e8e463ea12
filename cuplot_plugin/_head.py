"""A model's classifier layer, and the features that go into it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin._errors import InputError
from cuplot_plugin._modules import at_least_float32, logits_of, trial_pass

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


def find_head(model: nn.Module, inputs: Tensor) -> str:
    """The name of the layer that gives the logits, or else of the last to run.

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
            return names[layer]
    if not calls.outputs or calls.ends_in_a_product:
        raise InputError(
            "The model's logits come from no nn.Linear or convolution module, so its head and its "
            "features cannot be found. Make the classifier one of those or a subclass of one, "
            "outside TorchScript; or use a method that needs no head, such as tent."
        )
    return names[calls.outputs[-1][0]]


def forward_with_features(model: nn.Module, head: str, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (n, c), and the head's input (n, r), averaged over any positions."""
    layer = model.get_submodule(head)
    seen: list[Tensor] = []

    def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        seen.append((*args, *kwargs.values())[0])

    with layer.register_forward_pre_hook(keep, with_kwargs=True):
        logits = logits_of(model, inputs)
    features = seen[-1] if isinstance(layer, nn.Linear) else seen[-1].movedim(1, -1)
    return logits, at_least_float32(features).reshape(len(inputs), -1, features.shape[-1]).mean(1)
