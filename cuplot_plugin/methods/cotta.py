"""CoTTA (Wang et al., 2022): a mean teacher that averages augmentations, and stochastic restore."""

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, blocks, option, register_method
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks.teacher import teacher_momentum_option
from cuplot_plugin.blocks.views import augment_checked_pixels, check_pixels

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
        momentum: float = teacher_momentum_option(search=[0.99, 0.999])

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._teacher = blocks.make_teacher(self.model)
        self._anchor = blocks.make_teacher(self.model)  # This copy stays the source model.

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "CoTTA")
        self._teacher_logits = self._label(images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        is_small = max(stage.images.shape[2:]) <= _CIFAR_SIDE
        form = self.options.loss or ("plain" if is_small else "symmetric")
        loss = blocks.cross_entropy if form == "plain" else blocks.symmetric_cross_entropy
        return loss(at_least_float32(stage.logits), self._teacher_logits)[stage.admitted].mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        blocks.update_teacher(self._teacher, self.model, self.options.momentum)
        for weight, source in zip(self.model.parameters(), self._anchor.parameters(), strict=True):
            is_restored = torch.rand(weight.shape, generator=self.generator) < self.options.rst
            weight.copy_(source.where(is_restored.to(weight.device), weight))

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._teacher_logits

    def labels_for_record(self, stage: Stage) -> Tensor:
        return self._teacher_logits

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        # Between updates, the host predicts without augmentations.
        if self.setting("TEST.WINDOW_LENGTH") > 1 or self.setting("ROBUST.ENABLED"):
            return blocks.compute_logits(self._teacher, images)
        return self._label(images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self._teacher  # An export does without the average over random augmentations.

    @torch.no_grad()
    def _label(self, images: Tensor) -> Tensor:
        """Return the teacher's logits, averaged over views unless the source model is confident."""
        confidence = blocks.compute_logits(self._anchor, images).softmax(1).amax(1).mean()
        if confidence >= self.options.ap:
            return at_least_float32(blocks.compute_logits(self._teacher, images))
        logits = [
            blocks.compute_logits(self._teacher, augment_checked_pixels(images, self.generator))
            for _ in range(self.options.n_augmentations)
        ]
        return at_least_float32(torch.stack(logits)).mean(0)
