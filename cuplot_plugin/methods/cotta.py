"""CoTTA (Wang et al., 2022): a mean teacher that averages augmentations, and random restoring."""

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import cross_entropy, symmetric_cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits
from cuplot_plugin.parts.augment import augment, check_pixels
from cuplot_plugin.parts.teacher import average, make_teacher, teacher_momentum

_CIFAR_SIDE = 32


@register_method("cotta")
class Cotta(Method, repeats_whole=True):
    class Options(cuplot_plugin.Options):
        rst: float = option(
            0.01,
            "The chance that a weight returns to the source's.",
            least=0,
            most=1,
            search=[0.001, 0.01],
        )
        ap: float = option(
            0.92,
            "Average augmentations if the source model's mean confidence is below this.",
            least=0,
        )
        loss: str = option(
            "",
            "The cross-entropy's form. Unset: plain up to 32 px and else symmetric, as released.",
            choices=("plain", "symmetric"),
        )
        n_augmentations: int = option(
            32, "How many views CoTTA averages.", least=1, key="TEST.N_AUGMENTATIONS"
        )
        momentum: float = teacher_momentum(search=[0.99, 0.999])

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._teacher, self._anchor = make_teacher(self.model), make_teacher(self.model)

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "CoTTA")
        self._taught = self._teach(images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        small = max(stage.images.shape[2:]) <= _CIFAR_SIDE
        plain = self.options.loss == "plain" if self.options.loss else small
        loss = cross_entropy if plain else symmetric_cross_entropy
        return loss(at_least_float32(stage.logits), self._taught)[stage.admitted].mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        average(self._teacher, self.model, self.options.momentum)
        for weight, source in zip(self.model.parameters(), self._anchor.parameters(), strict=True):
            restored = torch.rand(weight.shape, generator=self.generator) < self.options.rst
            weight.copy_(source.where(restored.to(weight.device), weight))

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._taught

    def labels_for_record(self, stage: Stage) -> Tensor:
        return self._taught

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        # As the host does in a window.
        plain = self.setting("TEST.WINDOW_LENGTH") > 1 or self.setting("ROBUST.ENABLED")
        return compute_logits(self._teacher, images) if plain else self._teach(images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self._teacher  # without the average over random augmentations

    @torch.no_grad()
    def _teach(self, images: Tensor) -> Tensor:
        if compute_logits(self._anchor, images).softmax(1).amax(1).mean() >= self.options.ap:
            return at_least_float32(compute_logits(self._teacher, images))
        views = (augment(images, self.generator) for _ in range(self.options.n_augmentations))
        return at_least_float32(
            torch.stack([compute_logits(self._teacher, v) for v in views])
        ).mean(0)
