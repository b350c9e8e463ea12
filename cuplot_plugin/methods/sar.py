"""SAR (Niu et al., 2023): sharpness-aware entropy of reliable samples, and a reset at collapse."""

import torch
from torch import Tensor
from torch.func import functional_call

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.eager import eager_mode
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import LazyBuffer, compute_logits
from cuplot_plugin.blocks.selection import (
    ComeOptions,
    entropy_margin_option,
    entropy_or_come,
    freeze_top_layers,
    max_entropy,
)
from cuplot_plugin.gradients.slow_path import gradients_of
from cuplot_plugin.gradients.survey import survey

_RHO = 0.05  # This is the radius of the perturbation.
# The released code uses this optimiser whatever a config names, and the host's configs name Adam.
_OPTIMISER = {"optim_method": "SGD", "nesterov": False, "dampening": 0}


@register_method("sar")
class Sar(Method, repeats_whole=True, fixed=_OPTIMISER, takes=[ComeOptions]):
    class Options(cuplot_plugin.Options):
        reset_constant_em: float = option(
            0.2, "Reset once the average loss is below this.", least=0
        )
        margin_e0: float = entropy_margin_option(search=[0.3, 0.4, 0.6])

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def make_parts(self) -> None:
        self._average = LazyBuffer(device_of(self.model))  # The running mean of the loss.

    def begin_batch(self, images: Tensor) -> None:
        self._latest_loss: Tensor | None = None

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        """Return the entropy at the perturbed weights, whose gradient updates the weights."""
        entropies = entropy_or_come(stage.logits, self.setting("COME.ENABLED"))
        reliable = stage.admitted[entropies[stage.admitted] < self._margin(stage.logits)]
        if not len(reliable):
            return None
        perturbed = self._perturb(entropies[reliable].mean())
        if survey(self.model, stage.images).recomputes:
            self._step_through_checkpoints(perturbed, stage.images, reliable)
            return None
        with eager_mode(self.model):
            logits = compute_logits(
                lambda x: functional_call(self.model, perturbed, x), stage.images
            )
        return self._second_loss(logits, reliable)

    def end_batch(self) -> None:
        if self._latest_loss is not None:
            self._average.update_average(self._latest_loss, momentum=0.9)
            if self._average.value < self.options.reset_constant_em:
                self.reset_learning()

    def _margin(self, logits: Tensor) -> float:
        return float(self.options.margin_e0) * max_entropy(logits)

    def _perturb(self, loss: Tensor) -> dict[str, Tensor]:
        """Return θ + ρ g / ‖g‖ by name. g is a constant, so a gradient there flows back to θ."""
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        gradients = gradients_of(self.model, loss, list(named.values()))
        scale = _RHO / (torch.stack([g.norm() for g in gradients]).norm() + 1e-12)
        return {name: named[name] + g * scale for name, g in zip(named, gradients, strict=True)}

    def _second_loss(self, logits: Tensor, reliable: Tensor) -> Tensor | None:
        """Return the mean entropy of the samples that are still reliable when perturbed."""
        entropies = entropy_or_come(at_least_float32(logits), self.setting("COME.ENABLED"))[
            reliable
        ]
        entropies = entropies[entropies < self._margin(logits)]
        if not len(entropies):
            return None
        self._latest_loss = entropies.mean().detach()
        return entropies.mean()

    def _step_through_checkpoints(
        self, perturbed: dict[str, Tensor], images: Tensor, reliable: Tensor
    ) -> None:
        """Keep θ perturbed through the backward pass, in which checkpointed layers run again."""
        parameters = [self.model.get_parameter(name) for name in perturbed]
        originals = [parameter.data for parameter in parameters]
        try:
            for parameter, values in zip(parameters, perturbed.values(), strict=True):
                parameter.data = values.detach()
            if (loss := self._second_loss(compute_logits(self.model, images), reliable)) is None:
                return
            gradients = gradients_of(self.model, loss, parameters)
        finally:
            for parameter, values in zip(parameters, originals, strict=True):
                parameter.data = values
        self.get_updater().step(gradients=dict(zip(parameters, gradients, strict=True)))
