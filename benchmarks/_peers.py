"""‖G − g_i‖₁ by the usual tools, which hold all n × P gradients."""

import copy
import warnings
from collections.abc import Callable, Iterable
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def peers(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Return the installed tools. Each has its own copy of the model, in the default layout."""
    model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    images = images.contiguous()
    found = {"torch.func": _by_vmap(model, images, labels)}
    if find_spec("opacus"):
        found["Opacus"] = _by_opacus(copy.deepcopy(model), images, labels)
    return found


def _distances(gradients: Iterable[Tensor]) -> Tensor:
    parts = [g.sub_(g.mean(0)).abs_().flatten(1).sum(1) for g in gradients]
    return torch.stack(parts).sum(0)


def _by_vmap(model: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], Tensor]:
    weights = {name: parameter.detach() for name, parameter in model.named_parameters()}

    def loss(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(torch.func.functional_call(model, weights, image[None]), label[None])

    per_sample = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))

    def score() -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # Some operators have no batching rule.
            return _distances(per_sample(weights, images, labels).values())

    return score


def _by_opacus(model: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], Tensor]:
    """Use Opacus. It does less work, since it cannot take BatchNorm or a ViT's tokens."""
    from opacus import GradSampleModule

    model.train()  # Its hooks do nothing in eval mode.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval().requires_grad_(False)
    for parameter in model.parameters(recurse=False):
        parameter.requires_grad_(False)
    hooked = GradSampleModule(model, loss_reduction="sum", strict=False)

    def score() -> Tensor:
        try:
            with warnings.catch_warnings(action="ignore"):  # torch warns of Opacus's hooks.
                F.cross_entropy(hooked(images), labels, reduction="sum").backward()
            return _distances(p.grad_sample for p in hooked.parameters() if p.requires_grad)
        finally:
            hooked.zero_grad(set_to_none=True)

    return score
