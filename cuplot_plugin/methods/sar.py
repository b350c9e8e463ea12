"""SAR (Niu et al., 2023): sharpness-aware entropy of reliable samples, and a reset at collapse."""

import torch
from torch import Tensor
from torch.func import functional_call

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.compiled import eagerly
from cuplot_plugin.base.losses import entropy
from cuplot_plugin.base.modules import at_least_float32, device_of, logits_of
from cuplot_plugin.parts.reliable import entropy_margin, freeze_top_layers, in_nats
from cuplot_plugin.parts.state import Late

_RADIUS = 0.05
# As released, whatever optimiser a config names. The host's own configs name Adam.
_OPTIMISER = {"optim_method": "SGD", "nesterov": False, "dampening": 0}


@register_method("sar")
class Sar(Method, repeats_whole=True, fixed=_OPTIMISER):
    class Options(cuplot_plugin.Options):
        reset_constant_em: float = option(
            0.2, "Reset once the average loss is below this.", least=0
        )
        margin_e0: float = entropy_margin(search=[0.3, 0.4, 0.6])

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def make_parts(self) -> None:
        self._average = Late(device_of(self.model))

    def begin_batch(self, images: Tensor) -> None:
        self._loss: Tensor | None = None

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        margin, entropies = in_nats(self.options.margin_e0, stage.logits), entropy(stage.logits)
        reliable = stage.admitted[entropies[stage.admitted] < margin]
        if not len(reliable):
            return None
        uphill = self._uphill(entropies[reliable].mean())
        with eagerly(self.model):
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
            if self._average.value < self.options.reset_constant_em:
                self.reset_learning()

    def _uphill(self, loss: Tensor) -> dict[str, Tensor]:
        """θ + ρ g / ‖g‖, with g constant: a gradient there reaches θ, which never moves there."""
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        gradients = torch.autograd.grad(loss, list(named.values()), materialize_grads=True)
        scale = _RADIUS / (torch.stack([g.norm() for g in gradients]).norm() + 1e-12)
        return {name: named[name] + g * scale for name, g in zip(named, gradients, strict=True)}
