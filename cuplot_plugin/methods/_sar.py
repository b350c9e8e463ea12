"""SAR (Niu et al., 2023): sharpness-aware entropy of reliable samples, and a reset at collapse."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.func import functional_call

from cuplot_plugin._losses import entropy
from cuplot_plugin._modules import at_least_float32, logits_of
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._method import Method
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._reliable import Margin, freeze_top_layers
from cuplot_plugin.methods._state import Late

_RADIUS = 0.05


@dataclass(frozen=True)
class SarOptions(Options):
    node = "SAR"

    reset_constant_em: float = option(0.2, "Reset once the average loss is below this.", least=0)


@register("sar")
class Sar(Method):
    _option_groups = (*Method._option_groups, Margin, SarOptions)
    _repeats_whole = True

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def _add_parts(self) -> None:
        self._average = Late(self._device)
        # As released, whatever optimiser a config names. The host's own configs name Adam.
        self._optim = replace(self._optim, method="SGD", nesterov=False, dampening=0)

    def begin_batch(self, images: Tensor) -> None:
        self._loss: Tensor | None = None

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        margin, entropies = self._group(Margin).nats(stage.logits), entropy(stage.logits)
        reliable = stage.admitted[entropies[stage.admitted] < margin]
        if not len(reliable):
            return None
        uphill = self._uphill(entropies[reliable].mean())
        logits = logits_of(lambda x: functional_call(self.model, uphill, x), stage.images)
        entropies = entropy(at_least_float32(logits))[reliable]
        if not (entropies < margin).any():
            return None
        loss = entropies[entropies < margin].mean()
        self._loss = loss.detach()
        return loss

    def end_batch(self) -> None:
        if self._loss is not None:
            self._average.average_in(self._loss, 0.9)
            if self._average.value < self._group(SarOptions).reset_constant_em:
                self._reset_learning()

    def _uphill(self, loss: Tensor) -> dict[str, Tensor]:
        """θ + ρ g / ‖g‖, with g constant: a gradient there reaches θ, which never moves there."""
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        gradients = torch.autograd.grad(loss, list(named.values()), materialize_grads=True)
        scale = _RADIUS / (torch.stack([g.norm() for g in gradients]).norm() + 1e-12)
        return {name: named[name] + g * scale for name, g in zip(named, gradients, strict=True)}
