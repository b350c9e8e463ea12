"""A classifier that is a bare product of features and class vectors, as CLIP's is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Change, Head, as_leaf
from cuplot_plugin.base.modules import compute_logits, device_of, requiring_grad, trial_pass

PRODUCTS = {"linear", "matmul", "mm", "addmm", "einsum"}


class _Products(TorchFunctionMode):
    """Shows each product's number and arguments to `visit`, which may replace some of those."""

    def __init__(self, visit: Callable[[int, list[Any]], None]) -> None:
        super().__init__()
        self._visit, self._count = visit, 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__name__", "") in PRODUCTS:
            self._visit(self._count, args := [*args])
            self._count += 1
        return func(*args, **kwargs or {})


@dataclass(frozen=True, kw_only=True)
class ProductHead(Head):
    """`others` name the parameters that make the class vectors, or scale the logits."""

    number: int  # of the product, among the model's
    argument: int  # which has the features
    is_transposed: bool  # whether those are (r, n)
    vectors: tuple[Tensor, ...] = ()  # the (c, r) rows and (c,) biases, as the logits have them

    @property
    def layer(self) -> Any:
        raise InputError(
            "The model's logits are a product with class vectors, and come from no layer. Put the "
            "vectors in an nn.Linear."
        )

    def parameters(self) -> list[nn.Parameter]:
        return [self.model.get_parameter(name) for name in self.others]

    def weights(self) -> Tensor:
        return self.rows()[0]

    def rows(self) -> tuple[Tensor, Tensor]:
        rows, bias = (values.to(device_of(self.model)) for values in self.vectors)
        return rows, bias

    def watch(self, inputs: Tensor, model: nn.Module, change: Change) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []

        def keep(number: int, arguments: list[Any]) -> None:
            if number == self.number:
                arguments[self.argument] = change(arguments[self.argument])
                seen.append(arguments[self.argument])

        with _Products(keep):
            return compute_logits(model, inputs), seen[0]

    def _channels_last(self, seen: Tensor) -> Tensor:
        return seen.T if self.is_transposed else seen


def find_product_head(model: nn.Module, inputs: Tensor) -> ProductHead | None:
    """The features are the one matrix in the last product that grows with the batch."""
    pair, three = inputs[[0, -1]], inputs[[0, -1, 0]]
    with trial_pass(model, inputs):
        shapes, larger = _shapes_in_products(model, pair), _shapes_in_products(model, three)
        if not shapes or len(shapes) != len(larger):
            return None
        grown = [at for at, shape in shapes[-1].items() if shape != larger[-1][at]]
        if len(grown) != 1 or len(shape := shapes[-1][grown[0]]) != 2:
            return None
        is_transposed = shape[0] == larger[-1][grown[0]][0]
        head = ProductHead(
            model, "", number=len(shapes) - 1, argument=grown[0], is_transposed=is_transposed
        )
        rows = head.slopes(pair)
        with torch.no_grad():
            logits, features = head.forward(pair)
        bias = logits[0] - (rows * features[0]).sum(1)
        return replace(head, others=_own_parameters(head, pair), vectors=(rows, bias))


@torch.no_grad()
def _shapes_in_products(model: nn.Module, inputs: Tensor) -> list[dict[int, torch.Size]]:
    shapes = []

    def note(_: int, arguments: list[Any]) -> None:
        shapes.append({at: x.shape for at, x in enumerate(arguments) if isinstance(x, Tensor)})

    with _Products(note):
        compute_logits(model, inputs)
    return shapes


@torch.enable_grad()
def _own_parameters(head: ProductHead, inputs: Tensor) -> tuple[str, ...]:
    """Those that reach the logits past the features; and CLIP's scale, which may be in them."""
    named = {name: p for name, p in head.model.named_parameters() if p.is_floating_point()}
    with requiring_grad(named.values(), True):
        logits, features = head.watch(inputs, head.model, as_leaf)
        found = torch.autograd.grad(logits.sum(), [*named.values(), features], allow_unused=True)
    pairs = zip(named, found, strict=False)
    return tuple(name for name, g in pairs if g is not None or name.endswith("logit_scale"))
