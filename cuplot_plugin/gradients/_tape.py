"""Watching a forward pass, so that one backward pass can feed every layer's rule.

The tape watches torch functions, not modules. A subclass that pads, permutes or standardises its
weight is then seen for what it computes, and in-place activations need no special care.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge
from torch.overrides import TorchFunctionMode

from cuplot_plugin.gradients import _normalisation
from cuplot_plugin.gradients._convolution import convolution_rule
from cuplot_plugin.gradients._linear import linear_rule
from cuplot_plugin.gradients._rules import Layer

RULES: dict[Callable[..., Tensor], Callable[..., Layer | None]] = {
    F.linear: linear_rule,
    F.conv1d: convolution_rule,
    F.conv2d: convolution_rule,
    F.conv3d: convolution_rule,
    F.batch_norm: _normalisation.batch_norm_rule,
    F.instance_norm: _normalisation.instance_norm_rule,
    F.group_norm: _normalisation.group_norm_rule,
    F.layer_norm: _normalisation.layer_norm_rule,
    F.rms_norm: _normalisation.rms_norm_rule,
}


@dataclass(eq=False)
class Call:
    """One use of a layer."""

    layer: Layer
    input_version: int
    # Each watched parameter went in through a view of its own; this is that view's graph node.
    views: dict[Tensor, Node | None]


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
    """Records the layers that use `parameters`. The graph stays fit for an ordinary backward."""

    def __init__(self, parameters: Collection[Tensor]) -> None:
        super().__init__()
        self.mixes_samples = False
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
        layer = RULES[func](*args, **kwargs) if func in RULES else None
        if layer is None:
            return func(*args, **kwargs)
        self.mixes_samples |= layer.mixes_samples
        own = (layer.weight, layer.bias)
        views = {p: p.view_as(p) for p in own if p is not None and p in self._watched}
        # A parameter in two roles of one call would hide its second use behind the one view.
        arguments = (*args, *kwargs.values())
        views = {p: view for p, view in views.items() if sum(a is p for a in arguments) == 1}

        def swap(argument: Any) -> Any:
            return views.get(argument, argument) if isinstance(argument, Tensor) else argument

        output = self._compute(
            func, layer, [*map(swap, args)], {k: swap(kwargs[k]) for k in kwargs}
        )
        if not views or not output.requires_grad:
            return output
        calls = self._listener.calls
        calls.append(Call(layer, layer.input._version, {p: v.grad_fn for p, v in views.items()}))
        # A later in-place operation on a view would rebuild its history without the tap.
        output = output.clone() if output._is_view() else output
        return _Tap.apply(output, self._token, self._listener, len(calls) - 1)

    def _compute(
        self, func: Callable[..., Tensor], layer: Layer, args: list[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        return func(*args, **kwargs)

    def sole_uses(self, graph: Counter[Node]) -> dict[Tensor, Call]:
        """The parameters that reach the graph through one recorded call and in no other way."""
        return {
            parameter: call
            for call in self._listener.calls
            if call.layer.input._version == call.input_version
            for parameter, view in call.views.items()
            if view in graph and graph[get_gradient_edge(parameter).node] == 1
        }

    def replay(self, loss: Tensor, visit: Callable[[Call, Tensor], None]) -> None:
        """Backpropagate `loss` through the activations, and visit each call with ∂L/∂output."""
        self._listener.visit = visit
        try:
            torch.autograd.grad(loss, self._token, retain_graph=True, allow_unused=True)
        finally:
            self._listener.visit = None

    def release(self) -> None:
        self._listener.calls.clear()


def graph_of(output: Tensor) -> Counter[Node]:
    """Every node behind `output`, with the number of edges that lead to it."""
    root = get_gradient_edge(output).node
    edges, pending = Counter([root]), [root]
    while pending:
        for node in _inputs(pending.pop()):
            edges[node] += 1
            if edges[node] == 1:
                pending.append(node)
    return edges


def _inputs(node: Node) -> Iterator[Node]:
    return (following for following, _ in node.next_functions if following is not None)
