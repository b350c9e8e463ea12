"""Finding a model's classifier, by watching a forward pass."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import MASKED, compute_logits, output_of, trial_pass
from cuplot_plugin.base.product_head import PRODUCTS, find_product_head

_HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_ROUNDING = 0.01  # of the largest output, in half precision
_Output = tuple[nn.Module, Tensor]
_OTHER_PRODUCTS = {"bmm", "cdist", "cosine_similarity"}  # which are no head that we can take


class _Calls(TorchFunctionMode):
    """The layers that ran, and the latest product outside any layer, if it came after them all."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[_Output] = []
        self.passed_on: list[Tensor] = []
        self.last_product = ""

    def note(self, layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        """The graph starts again here, so a gradient reaches only the last layer on its way."""
        self.outputs.append((layer, output.detach().requires_grad_()))
        self.last_product = ""
        self.passed_on.append(self.outputs[-1][1].clone())
        return self.passed_on[-1]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in PRODUCTS | _OTHER_PRODUCTS:
            self.last_product = name
        return func(*args, **kwargs or {})


def find_head(model: nn.Module, inputs: Tensor) -> Head:
    """The last layer or product to run, of those that give the logits.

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
        logits = compute_logits(lambda _: output, inputs)
    for (layer, _), passed_on in zip(calls.outputs, calls.passed_on, strict=True):
        if passed_on is output and not output._version:
            return Head(model, names[layer])
    feeding = _feeding(logits, calls.outputs)
    if calls.last_product in PRODUCTS and (head := find_product_head(model, inputs)):
        return head
    if not feeding or calls.last_product:
        raise InputError(
            "The model's logits come from no nn.Linear, no convolution and no product such as "
            "features @ vectors.T, so its head and its features cannot be found. Make it one of "
            "those, outside TorchScript; or use a method that needs no head, such as tent."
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
