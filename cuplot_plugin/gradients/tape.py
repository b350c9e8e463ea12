"""Watching a forward pass, so that one backward pass can feed every layer's rule.

The tape watches torch functions, not modules. A subclass that pads, permutes or standardises its
weight is then seen for what it computes, and in-place activations need no special care.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from cuplot_plugin.gradients.graph import leaf_behind
from cuplot_plugin.gradients.rules.layer import Describe, Layer
from cuplot_plugin.gradients.rules.table import RULES, SPELLED_OUT


@dataclass(frozen=True, eq=False)
class Use:
    """One parameter's part in one call."""

    parameter: Tensor
    describe: Describe
    path: list[Node]  # from a view made for this call alone, down to the parameter


@dataclass(frozen=True, eq=False)
class Call:
    layer: Layer
    uses: list[Use]
    rows: int  # of the output
    input_version: int


@dataclass
class _Listener:
    """All that the graph refers to. It is emptied on release, so the graph keeps nothing alive."""

    calls: list[Call] = field(default_factory=list)
    visit: Callable[[Call, Tensor], None] | None = None


class _Tap(torch.autograd.Function):
    """The identity, which shows ∂L/∂output to the listener.

    All taps depend on one token. Differentiating with respect to that alone reaches each of them,
    computes no weight gradient, and keeps no ∂L/∂output longer than an ordinary backward pass.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, token: Tensor, listener: _Listener, at: int) -> Tensor:
        ctx.listener, ctx.at = listener, at
        ctx.mark_dirty(output)  # spares a copy, and allows later in-place operations
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.listener.visit is not None:
            ctx.listener.visit(ctx.listener.calls[ctx.at], grad_outputs[0])
        return grad_outputs[0], None, None, None


class Tape(TorchFunctionMode):
    """Records the layers that use `parameters`. The graph stays fit for an ordinary backward.

    A model that `recomputes` layers in its backward pass must find the tensors of torch's own
    functions there, so none of those is spelled out.
    """

    def __init__(self, parameters: Collection[Tensor], recomputes: bool = True) -> None:
        super().__init__()
        self.mixes_samples, self._recomputes = False, recomputes
        self._watched = set(parameters)
        self._token = torch.zeros((), requires_grad=True)
        self._listener = _Listener()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in SPELLED_OUT and not self._recomputes and self._watches(args):
            with self:
                if (spelled := SPELLED_OUT[func](*args, **kwargs)) is not None:
                    return spelled
        layer = RULES[func](*args, **kwargs) if func in RULES else None
        if layer is None:
            return func(*args, **kwargs)
        self.mixes_samples |= layer.mixes_samples
        views, uses = self._private_views(layer, (*args, *kwargs.values()))

        def swap(argument: Any) -> Any:
            return views.get(id(argument), argument)

        args, kwargs = [*map(swap, args)], {name: swap(value) for name, value in kwargs.items()}
        output = self._compute(func, layer, args, kwargs)
        if not uses:
            return output
        calls = self._listener.calls
        calls.append(Call(layer, uses, len(output), _version(layer)))
        # A later in-place operation on a view would rebuild its history without the tap.
        output = output.clone() if output._is_view() else output
        return _Tap.apply(output, self._token, self._listener, len(calls) - 1)

    def _watches(self, arguments: Sequence[Any]) -> bool:
        return any(isinstance(one, Tensor) and one in self._watched for one in arguments)

    def _private_views(
        self, layer: Layer, arguments: Sequence[Any]
    ) -> tuple[dict[int, Tensor], list[Use]]:
        """A view of each watched operand, by id. Any other use then shows up in the graph."""
        views, uses = {}, []
        for operand, describe in layer.operands:
            if operand is None or not (operand.requires_grad and torch.is_grad_enabled()):
                continue
            view = operand.view_as(operand)
            parameter, path = leaf_behind(view)
            # An operand in two roles of one call would hide its second use behind the one view.
            once = sum(argument is operand for argument in arguments) == 1
            if once and parameter is not None and parameter in self._watched:
                views[id(operand)] = view
                uses.append(Use(parameter, describe, path))
        return views, uses

    def _compute(
        self, func: Callable[..., Tensor], layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        return func(*args, **kwargs)

    def sole_uses(self, graph: Counter[Node]) -> dict[Tensor, Call]:
        """The parameters that reach the graph through one recorded call and in no other way."""
        return {
            use.parameter: call
            for call in self._listener.calls
            if _version(call.layer) == call.input_version
            for use in call.uses
            if all(graph[node] == 1 for node in use.path)
        }

    def replay(self, loss: Tensor, visit: Callable[[Call, Tensor], None]) -> None:
        """Backpropagate `loss` through the activations, and visit each call with ∂L/∂output."""
        self.differentiate(loss, [], visit, retain_graph=True)

    def differentiate(
        self,
        loss: Tensor,
        parameters: Sequence[Tensor],
        visit: Callable[[Call, Tensor], None],
        retain_graph: bool = False,
    ) -> Sequence[Tensor | None]:
        """Likewise, and the same pass gives the gradients of `parameters`."""
        self._listener.visit = visit
        try:
            wanted = [self._token, *parameters]
            return torch.autograd.grad(loss, wanted, None, retain_graph, allow_unused=True)[1:]
        finally:
            self._listener.visit = None

    def release(self) -> None:
        self._listener.calls.clear()


def _version(layer: Layer) -> int:
    """Counts in-place changes. A constant made under inference_mode has no count, and gets none."""
    return 0 if layer.input is None or layer.input.is_inference() else layer.input._version
