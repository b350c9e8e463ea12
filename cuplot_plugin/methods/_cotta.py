"""CoTTA (Wang et al., 2022): a mean teacher that averages augmentations, and random restoring."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cuplot_plugin._losses import cross_entropy, symmetric_cross_entropy
from cuplot_plugin._modules import at_least_float32, logits_of
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._augment import augment, check_pixels
from cuplot_plugin.methods._extractor import WholeModelMethod
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._teacher import TeacherOptions, average, make_teacher

_CIFAR_SIDE = 32


@dataclass(frozen=True)
class CottaOptions(Options):
    node = "COTTA"

    rst: float = option(0.01, "The chance that a weight returns to the source's.", least=0, most=1)
    ap: float = option(
        0.92, "Average augmentations if the source model's mean confidence is below this.", least=0
    )
    loss: str = option(
        "",
        "Unset: as released, plain up to 32 px and symmetric on larger images.",
        choices=("plain", "symmetric"),
    )
    n_augmentations: int = option(32, "CoTTA's draws.", least=1, key="TEST.N_AUGMENTATIONS")


@register("cotta")
class Cotta(WholeModelMethod):
    _option_groups = (*WholeModelMethod._option_groups, CottaOptions, TeacherOptions)
    _repeats_whole = True

    def _add_parts(self) -> None:
        self._own = self._group(CottaOptions)
        self._teacher, self._anchor = make_teacher(self.model), make_teacher(self.model)

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "CoTTA")
        self._taught = self._teach(images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        small = max(stage.images.shape[2:]) <= _CIFAR_SIDE
        plain = self._own.loss == "plain" if self._own.loss else small
        loss = cross_entropy if plain else symmetric_cross_entropy
        return loss(at_least_float32(stage.logits), self._taught)[stage.admitted].mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        average(self._teacher, self.model, self._group(TeacherOptions).momentum)
        for weight, source in zip(self.model.parameters(), self._anchor.parameters(), strict=True):
            restored = torch.rand(weight.shape, generator=self.generator) < self._own.rst
            weight.copy_(source.where(restored.to(weight.device), weight))

    def _prediction(self, stage: Stage) -> Tensor:
        return self._taught

    def _pseudo_labels(self, stage: Stage) -> Tensor:
        return self._taught

    @torch.no_grad()
    def _predict(self, images: Tensor) -> Tensor:
        plain = self._window.length > 1 or self._robust is not None  # as the host does in a window
        return logits_of(self._teacher, images) if plain else self._teach(images)

    @torch.no_grad()
    def _teach(self, images: Tensor) -> Tensor:
        if logits_of(self._anchor, images).softmax(1).amax(1).mean() >= self._own.ap:
            return at_least_float32(logits_of(self._teacher, images))
        views = (augment(images, self.generator) for _ in range(self._own.n_augmentations))
        return at_least_float32(torch.stack([logits_of(self._teacher, v) for v in views])).mean(0)
