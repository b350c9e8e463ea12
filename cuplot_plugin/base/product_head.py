"""A classifier that is a bare product of features and class vectors, as CLIP's is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Edit, Head, as_leaf
from cuplot_plugin.base.modules import compute_logits, device_of, requiring_grad, trial_pass

PRODUCTS = {"linear", "matmul", "mm", "addmm", "einsum"}
_UNSUPPORTED_PRODUCTS = {"bmm", "cdist", "cosine_similarity"}


class ProductWatcher(TorchFunctionMode):
    """Passes each product's index and arguments to `visit`, which may replace some arguments."""

    def __init__(self, visit: Callable[[int, list[Any]], None] = lambda *_: None) -> None:
        super().__init__()
        self._visit, self._count = visit, 0
        self.latest = ""  # This names the latest product, even one that cannot be a head.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, args = getattr(func, "__name__", ""), list(args)
        if name in PRODUCTS or name in _UNSUPPORTED_PRODUCTS:
            self.latest = name
        if name in PRODUCTS:
            self._visit(self._count, args)
            self._count += 1
        return func(*args, **kwargs or {})


@dataclass(frozen=True, kw_only=True)
class ProductHead(Head):
    """Here `others` names the parameters that make the class vectors, or scale the logits."""

    product: int  # This is its index among the model's products.
    argument: int  # This argument of the product holds the features.
    is_transposed: bool  # If so, the features are (r, n).
    vectors: tuple[Tensor, ...] = ()  # These are the effective (c, r) weights and (c,) biases.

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
        weight, bias = (values.to(device_of(self.model)) for values in self.vectors)
        return weight, bias

    def intercept(self, images: Tensor, model: nn.Module, edit: Edit) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []

        def visit(index: int, arguments: list[Any]) -> None:
            if index == self.product:
                arguments[self.argument] = edit(arguments[self.argument])
                seen.append(arguments[self.argument])

        with ProductWatcher(visit):
            return compute_logits(model, images), seen[0]

    def _by_position(self, features: Tensor, count: int) -> Tensor:
        features = features.T if self.is_transposed else features
        return features.reshape(count, -1, features.shape[-1])


def find_product_head(model: nn.Module, images: Tensor) -> ProductHead | None:
    """Return the last product as a head, if exactly one of its matrices grows with the batch."""
    two, three = images[[0, -1]], images[[0, -1, 0]]
    with trial_pass(model, images):
        shapes, larger = _argument_shapes(model, two), _argument_shapes(model, three)
        if not shapes or len(shapes) != len(larger):
            return None
        grown = [i for i, shape in shapes[-1].items() if shape != larger[-1][i]]
        if len(grown) != 1 or len(shapes[-1][grown[0]]) != 2:
            return None
        is_transposed = shapes[-1][grown[0]][0] == larger[-1][grown[0]][0]
        head = ProductHead(
            model, "", product=len(shapes) - 1, argument=grown[0], is_transposed=is_transposed
        )
        weight = head.slopes(two)
        with torch.no_grad():
            logits, features = head.forward(two)
        bias = logits[0] - (weight * features[0]).sum(1)
        return replace(head, others=_head_parameters(head, two), vectors=(weight, bias))


def _argument_shapes(model: nn.Module, images: Tensor) -> list[dict[int, torch.Size]]:
    """Return the shapes of each product's tensors, by their positions among its arguments."""
    shapes = []

    def visit(_: int, arguments: list[Any]) -> None:
        shapes.append({i: x.shape for i, x in enumerate(arguments) if isinstance(x, Tensor)})

    with torch.no_grad(), ProductWatcher(visit):
        compute_logits(model, images)
    return shapes


def _head_parameters(head: ProductHead, images: Tensor) -> tuple[str, ...]:
    """Name the parameters that bypass the features, and CLIP's scale, which may be inside them."""
    named = {name: p for name, p in head.model.named_parameters() if p.is_floating_point()}
    with torch.enable_grad(), requiring_grad(named.values(), True):
        logits, features = head.intercept(images, head.model, as_leaf)
        grads = torch.autograd.grad(logits.sum(), [*named.values(), features], allow_unused=True)
    pairs = zip(named, grads, strict=False)
    return tuple(name for name, grad in pairs if grad is not None or name.endswith("logit_scale"))
