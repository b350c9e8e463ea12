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
from cuplot_plugin.gradients.rules.table import DECOMPOSITIONS, RULES


@dataclass(frozen=True, eq=False)
class Use:
    """The use of one parameter in one call of a torch function."""

    parameter: Tensor
    describe: Describe
    path: list[Node]  # It leads from a view made for this call alone down to the parameter.


@dataclass(frozen=True, eq=False)
class Call:
    """One recorded call of a torch function that has a rule."""

    layer: Layer
    uses: list[Use]
    rows: int  # The length of the output.
    input_version: int


Visit = Callable[[Call, Tensor], None]  # It gets a call and its ∂L/∂output.


@dataclass
class _Listener:
    """The graph refers to this alone. Closing the tape empties it, which frees the activations."""

    calls: list[Call] = field(default_factory=list)
    visit: Visit | None = None


class _GradOutputHook(torch.autograd.Function):
    """The identity function, whose backward pass shows ∂L/∂output to the listener.

    All hooks depend on one token. Differentiating with respect to that alone reaches each of them,
    computes no weight gradient, and keeps no ∂L/∂output longer than an ordinary backward pass.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, token: Tensor, listener: _Listener, index: int) -> Tensor:
        ctx.listener, ctx.index = listener, index
        ctx.mark_dirty(output)  # This saves a copy, and allows later in-place operations.
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.listener.visit is not None:
            ctx.listener.visit(ctx.listener.calls[ctx.index], grad_outputs[0])
        return grad_outputs[0], None, None, None


class Tape(TorchFunctionMode):
    """Records the layers that use `parameters`. An ordinary backward pass still works afterwards.

    A model that `recomputes` layers in its backward pass expects the tensors that torch's own
    functions save, so no function is decomposed for it.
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
        if func in DECOMPOSITIONS and not self._recomputes and self._watches(args):
            with self:
                if (result := DECOMPOSITIONS[func](*args, **kwargs)) is not None:
                    return result
        layer = RULES[func](*args, **kwargs) if func in RULES else None
        if layer is None:
            return func(*args, **kwargs)
        self.mixes_samples |= layer.mixes_samples
        views, uses = self._private_views(layer, (*args, *kwargs.values()))
        args = [views.get(id(value), value) for value in args]
        kwargs = {name: views.get(id(value), value) for name, value in kwargs.items()}
        output = self._compute(func, layer, args, kwargs)
        if not uses:
            return output
        calls = self._listener.calls
        calls.append(Call(layer, uses, len(output), _version(layer)))
        # A later in-place operation on a view would rebuild its history without the hook.
        output = output.clone() if output._is_view() else output
        return _GradOutputHook.apply(output, self._token, self._listener, len(calls) - 1)

    def _watches(self, arguments: Sequence[Any]) -> bool:
        return any(isinstance(value, Tensor) and value in self._watched for value in arguments)

    def _private_views(
        self, layer: Layer, arguments: Sequence[Any]
    ) -> tuple[dict[int, Tensor], list[Use]]:
        """Make a view of each watched operand, by id, so that any other use shows in the graph."""
        views, uses = {}, []
        for operand, describe in layer.operands:
            if operand is None or not (operand.requires_grad and torch.is_grad_enabled()):
                continue
            view = operand.view_as(operand)
            parameter, path = leaf_behind(view)
            # An operand in two roles of one call would hide its second use behind the one view.
            has_one_role = len([value for value in arguments if value is operand]) == 1
            if has_one_role and parameter is not None and parameter in self._watched:
                views[id(operand)] = view
                uses.append(Use(parameter, describe, path))
        return views, uses

    def _compute(
        self, func: Callable[..., Tensor], layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        return func(*args, **kwargs)

    def sole_uses(self, graph: Counter[Node]) -> dict[Tensor, Call]:
        """Return the parameters that reach the graph through one recorded call, and only so."""
        return {
            use.parameter: call
            for call in self._listener.calls
            if _version(call.layer) == call.input_version
            for use in call.uses
            if all(graph[node] == 1 for node in use.path)
        }

    def backward(
        self,
        loss: Tensor,
        visit: Visit,
        parameters: Sequence[Tensor] = (),
        retain_graph: bool = True,
    ) -> Sequence[Tensor | None]:
        """Backpropagate `loss`, visit each call, and return the gradients of `parameters`."""
        self._listener.visit = visit
        try:
            wanted = [self._token, *parameters]
            return torch.autograd.grad(loss, wanted, None, retain_graph, allow_unused=True)[1:]
        finally:
            self._listener.visit = None

    def close(self) -> None:
        """Forget the recorded calls, and so free their inputs."""
        self._listener.calls.clear()


def _version(layer: Layer) -> int:
    """Return how often the layer's input has changed in place. An inference tensor never does."""
    return 0 if layer.input is None or layer.input.is_inference() else layer.input._version
