"""SAR (Niu et al., 2023): sharpness-aware entropy of reliable samples, and a reset at collapse."""

import torch
from torch import Tensor
from torch.func import functional_call

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.as_written import as_written
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of
from cuplot_plugin.gradients.survey import gradients_of, survey
from cuplot_plugin.parts.come import Come, chosen_entropy
from cuplot_plugin.parts.reliable import entropy_margin, freeze_top_layers, in_nats
from cuplot_plugin.parts.state import Late

_RADIUS = 0.05
# As released, whatever optimiser a config names. The host's own configs name Adam.
_OPTIMISER = {"optim_method": "SGD", "nesterov": False, "dampening": 0}


@register_method("sar")
class Sar(Method, repeats_whole=True, fixed=_OPTIMISER, takes=[Come]):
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
        margin = in_nats(self.options.margin_e0, stage.logits)
        entropies = chosen_entropy(self.setting, stage.logits)
        reliable = stage.admitted[entropies[stage.admitted] < margin]
        if not len(reliable):
            return None
        uphill = self._uphill(entropies[reliable].mean())
        if survey(self.model, stage.images).recomputes:
            return self._loss_in_place(uphill, stage, reliable)
        with as_written(self.model):
            logits = compute_logits(lambda x: functional_call(self.model, uphill, x), stage.images)
        return self._loss_of(logits, reliable)

    def _loss_of(self, logits: Tensor, reliable: Tensor) -> Tensor | None:
        margin = in_nats(self.options.margin_e0, logits)
        entropies = chosen_entropy(self.setting, at_least_float32(logits))[reliable]
        if not (entropies < margin).any():
            return None
        loss = entropies[entropies < margin].mean()
        self._loss = loss.detach()
        return loss

    def _loss_in_place(
        self, uphill: dict[str, Tensor], stage: Stage, reliable: Tensor
    ) -> Tensor | None:
        """Checkpointed layers run again in the backward pass, so θ must be uphill until then."""
        parameters = [self.model.get_parameter(name) for name in uphill]
        level = [parameter.data for parameter in parameters]
        try:
            for parameter, moved in zip(parameters, uphill.values(), strict=True):
                parameter.data = moved.detach()
            if (loss := self._loss_of(compute_logits(self.model, stage.images), reliable)) is None:
                return None
            gradients = gradients_of(self.model, loss, parameters)
        finally:
            for parameter, values in zip(parameters, level, strict=True):
                parameter.data = values
        return torch.stack(
            [(p * g).sum() for p, g in zip(parameters, gradients, strict=True)]
        ).sum()

    def end_batch(self) -> None:
        if self._loss is not None:
            self._average.average_in(self._loss, 0.9)
            if self._average.value < self.options.reset_constant_em:
                self.reset_learning()

    def _uphill(self, loss: Tensor) -> dict[str, Tensor]:
        """θ + ρ g / ‖g‖, with g constant: a gradient there reaches θ, which never moves there."""
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        gradients = gradients_of(self.model, loss, list(named.values()))
        scale = _RADIUS / (torch.stack([g.norm() for g in gradients]).norm() + 1e-12)
        return {name: named[name] + g * scale for name, g in zip(named, gradients, strict=True)}
