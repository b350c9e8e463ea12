"""Freezing a quantisation-aware model, whose observers go on measuring even in eval mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class FixedQuantiser(nn.Module):
    """Rounds as a `FakeQuantize` does now, in arithmetic that any exporter can trace."""

    scale: Tensor
    zero_point: Tensor

    def __init__(self, quantiser: Any) -> None:
        super().__init__()
        self.register_buffer("scale", quantiser.scale.detach().clone())
        self.register_buffer("zero_point", quantiser.zero_point.detach().to(self.scale, copy=True))
        self._axis = max(0, getattr(quantiser, "ch_axis", 0))
        self._limits = quantiser.quant_min, quantiser.quant_max

    def forward(self, values: Tensor) -> Tensor:
        shape = [-1] + [1] * (values.dim() - self._axis - 1)
        scale, zero_point = self.scale.view(shape), self.zero_point.view(shape)
        steps = (values * scale.reciprocal()).round() + zero_point
        return (steps.clamp(*self._limits) - zero_point) * scale


def fix_quantisers(model: nn.Module) -> None:
    """Replace each of the model's `FakeQuantize` modules by what it computes now."""
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if _is_quantiser(child):
                is_on = child.get_buffer("fake_quant_enabled").any()  # type: ignore[union-attr]
                setattr(parent, name, FixedQuantiser(child) if is_on else nn.Identity())


@contextmanager
def observers_paused(model: nn.Module) -> Iterator[None]:
    """Inside this block, no `FakeQuantize` of the model changes its range."""
    switches = [m.get_buffer("observer_enabled") for m in model.modules() if _is_quantiser(m)]
    earlier = [switch.clone() for switch in switches]
    try:
        for switch in switches:
            switch.zero_()
        yield
    finally:
        with torch.no_grad():
            for switch, value in zip(switches, earlier, strict=True):
                switch.copy_(value)


def _is_quantiser(module: nn.Module | None) -> bool:
    """Know it by its attributes, since the class has moved from torch to torchao."""
    return all(hasattr(module, name) for name in ("observer_enabled", "scale", "quant_min"))
