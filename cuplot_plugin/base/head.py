"""A model's classifier layer, and the features that go into it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import MASKED, at_least_float32, logits_of, output_of, trial_pass

_HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_ROUNDING = 0.01  # of the largest output, in half precision
_Output = tuple[nn.Module, Tensor]
_PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "cdist", "cosine_similarity"}


class _Calls(TorchFunctionMode):
    """The layers that ran, and whether a matrix product outside any layer came after the last."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[_Output] = []
        self.passed_on: list[Tensor] = []
        self.ends_in_a_product = False

    def note(self, layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        """The graph starts again here, so a gradient reaches only the last layer on its way."""
        self.outputs.append((layer, output.detach().requires_grad_()))
        self.ends_in_a_product = False
        self.passed_on.append(self.outputs[-1][1].clone())
        return self.passed_on[-1]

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
    others: tuple[str, ...] = ()  # whose outputs join the layer's, as in a distilled DeiT
    order: tuple[int, ...] | None = None  # each class's row of the layer, if they are reordered

    @property
    def layer(self) -> Any:
        return self.model.get_submodule(self.name)

    def parameters(self) -> list[nn.Parameter]:
        layers = map(self.model.get_submodule, (self.name, *self.others))
        return list(nn.ModuleList(layers).parameters())

    def rows(self) -> tuple[Tensor, Tensor]:
        """The layer's (c, r) weights and (c,) biases, in the order of the model's classes."""
        weight, bias = at_least_float32(self.layer.weight).flatten(1), self.layer.bias
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return (
            (weight, bias) if self.order is None else (weight[[*self.order]], bias[[*self.order]])
        )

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
        nn.ParameterList(self.parameters()).requires_grad_(False)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError(
                "There is nothing to adapt: the model is only a classifier layer, which stays "
                "fixed. Use a deeper model, or cuplot with CUPLOT.ADAPT_HEAD true."
            )


def find_head(model: nn.Module, inputs: Tensor) -> Head:
    """The last layer to run, of those that give the logits.

    The order in which layers are declared says nothing, so this watches a forward pass.
    """
    names: dict[nn.Module, str] = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, _HEADS)
    }
    with ExitStack() as hooks, trial_pass(model, inputs), torch.enable_grad(), _Calls() as calls:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(calls.note))
        output = output_of(model, inputs)
    with torch.enable_grad():
        logits = logits_of(lambda _: output, inputs)
    for (layer, _), passed_on in zip(calls.outputs, calls.passed_on, strict=True):
        if passed_on is output and not output._version:
            return Head(model, names[layer])
    feeding = _feeding(logits, calls.outputs)
    if not feeding or calls.ends_in_a_product:
        raise InputError(
            "The model's logits come from no nn.Linear or convolution module, so its head and its "
            "features cannot be found. Make the classifier one of those or a subclass of one, "
            "outside TorchScript; or use a method that needs no head, such as tent."
        )
    *earlier, (last, output) = feeding
    alike = {names[layer]: its for layer, its in earlier if its.shape == output.shape}
    return Head(model, names[last], tuple(alike), _order_of(logits, [output, *alike.values()]))


def _feeding(logits: Tensor, outputs: list[_Output]) -> list[_Output]:
    """Those that reach the logits through no other such layer; or all, if that cannot be told."""
    with suppress(RuntimeError):  # a graph that allows no such pass
        leaves = [output for _, output in outputs]
        found = torch.autograd.grad(logits, leaves, torch.ones_like(logits), allow_unused=True)
        pairs = zip(outputs, found, strict=True)
        return [one for one, gradient in pairs if gradient is not None] or outputs
    return outputs


def _order_of(logits: Tensor, outputs: list[Tensor]) -> tuple[int, ...] | None:
    """A mean of heads, a temperature or a softmax keeps each sample's ranking of the classes.

    So the first sample's ranking gives the order, which must then explain the others'.
    """
    if outputs[0].shape[:2] != logits.shape or (logits <= MASKED).any():
        return None
    rows = torch.stack(outputs).detach().float().sum(0).reshape(*logits.shape, -1).mean(2).cpu()
    ranking = logits.detach().float().cpu().argsort(dim=1, stable=True)

    def explains(order: Tensor) -> bool:
        steps = rows[:, order].gather(1, ranking).diff()
        return bool(steps.min() >= -_ROUNDING * rows.abs().max())

    order = rows[0].argsort(stable=True)[ranking[0].argsort()]
    if explains(torch.arange(len(order))) or not explains(order):
        return None
    if len(logits) == 1 and not torch.allclose(rows[:, order], logits.float().cpu(), 0.01):
        return None  # one ranking fits any logits, so only their values can show an order
    return tuple(order.tolist())
