"""RMT (Döbler et al., 2023): a mean teacher, a contrast with source prototypes, and source replay.

Without source data there is no warm-up and no replay, and the head's rows stand in for the
prototypes. The released code cannot run that way.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import compute_logits, contrastive_loss, symmetric_cross_entropy
from cuplot_plugin.blocks.source_data import SourceData, class_means, warm_up
from cuplot_plugin.blocks.state import LazyModule
from cuplot_plugin.blocks.teacher import make_teacher, teacher_momentum_option, update_teacher
from cuplot_plugin.blocks.views import augment_checked_pixels, check_pixels
from cuplot_plugin.blocks.wrappers import LogitSum

_MAX_IMAGES_FOR_PROTOTYPES = 100_000


@register_method("rmt")
class Rmt(Method, repeats_whole=True, source=True):
    class Options(cuplot_plugin.Options):
        lambda_ce_src: float = option(1.0, "The weight of source replay.", least=0)
        lambda_ce_trg: float = option(1.0, "The weight of self-training.", least=0)
        lambda_cont: float = option(
            1.0, "The weight of the contrastive term.", least=0, search=[0.0, 0.1, 1.0]
        )
        num_samples_warm_up: int = option(
            50_000, "Source images learned before the stream.", least=0
        )
        add_teacher: bool = option(True, "Predict with the sum of student and teacher.")
        momentum: float = teacher_momentum_option(search=[0.99, 0.999])
        temperature: float = option(
            0.1, "The temperature of RMT's contrastive loss.", above=0, key="CONTRAST.TEMPERATURE"
        )
        projection_dim: int = option(
            128, "The output width of RMT's projector.", least=1, key="CONTRAST.PROJECTION_DIM"
        )

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._source = None if source is None else SourceData(source)
        if self._source is not None:
            images, _ = next(self._source.one_pass(device_of(self.model)))
            check_pixels(images, "RMT")
            means = class_means(self.head_for(images), self._source, _MAX_IMAGES_FOR_PROTOTYPES)
            self._contrast.initialise(means, self.generator)
            steps, momentum = self.options.num_samples_warm_up // len(images), self.options.momentum
            warm_up(self.model, self._teacher, momentum, self._source, self.get_updater(), steps)

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._teacher = make_teacher(self.model)
        temperature, width = self.options.temperature, self.options.projection_dim
        self._contrast = ContrastiveTerm(temperature, width, device_of(self.model))

    def collect_params(self) -> list[nn.Parameter]:
        return [*super().collect_params(), *self._contrast.parameters()]

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "RMT")
        self.head_for(images)  # From here on, each stage's own pass gives its features.
        self._view = augment_checked_pixels(images, self.generator)
        self._teacher_logits = at_least_float32(compute_logits(self._teacher, images))
        self._replayed = None
        if self._source is not None and self.options.lambda_ce_src > 0:
            self._replayed = self._source.next_batch(images.device)

    def loss_calculation(self, stage: Stage) -> Tensor:
        options, admitted, head = self.options, stage.admitted, self.head_for(stage.images)
        if not len(self._contrast.prototypes):
            prototypes = _prototypes_from_head(head.weights(), stage.features)
            self._contrast.initialise(prototypes, self.generator)
        view_logits, view_features = head.forward(self._view)
        plain, augmented = (
            symmetric_cross_entropy(at_least_float32(logits), self._teacher_logits)[admitted].mean()
            for logits in (stage.logits, view_logits)
        )
        contrast = self._contrast(stage.features[admitted], view_features[admitted])
        loss = options.lambda_ce_trg * (plain + augmented) / 2 + options.lambda_cont * contrast
        if self._replayed is None:
            return loss
        images, labels = self._replayed
        replay = F.cross_entropy(compute_logits(self.model, images.to(self._view)), labels)
        return loss + options.lambda_ce_src * replay

    def end_batch(self) -> None:
        update_teacher(self._teacher, self.model, self.options.momentum)

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return stage.logits.detach() + (self._teacher_logits if self.options.add_teacher else 0)

    def labels_for_record(self, stage: Stage) -> Tensor:
        return self._teacher_logits

    def predict_as_is(self, images: Tensor) -> Tensor:
        logits = super().predict_as_is(images)
        return logits + (compute_logits(self._teacher, images) if self.options.add_teacher else 0)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return LogitSum(self.model, self._teacher) if self.options.add_teacher else self.model


class ContrastiveTerm(LazyModule):
    """Projects a feature, its augmented view and its nearest prototype, and draws them together."""

    prototypes: Tensor  # (c, r)

    def __init__(self, temperature: float, width: int, device: torch.device) -> None:
        super().__init__()
        self._temperature, self._width = temperature, width
        self.register_buffer("prototypes", torch.empty(0, device=device))
        # The projector's two layers get their shapes once the features' width is known.
        self.inner, self.inner_bias, self.outer, self.outer_bias = (
            nn.Parameter(torch.empty(0, device=device)) for _ in range(4)
        )

    def initialise(self, prototypes: Tensor, generator: torch.Generator) -> None:
        """Store the prototypes, and draw the projector's weights as nn.Linear does."""
        self.prototypes, width = prototypes, self._width
        layers = (self.inner, self.inner_bias), (self.outer, self.outer_bias)
        for (weight, bias), fan_in in zip(layers, (prototypes.shape[1], width), strict=True):
            for parameter, shape in ((weight, (width, fan_in)), (bias, (width,))):
                drawn = (2 * torch.rand(shape, generator=generator) - 1) / fan_in**0.5
                parameter.data = drawn.to(prototypes)

    def forward(self, features: Tensor, view_features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            nearest = (features.detach() @ F.normalize(self.prototypes).T).argmax(1)
            views = torch.stack([self.prototypes[nearest], features, view_features])
            hidden = F.linear(views, self.inner, self.inner_bias).relu()
            projected = F.linear(hidden, self.outer, self.outer_bias)
            return contrastive_loss(projected, self._temperature).mean()


@torch.no_grad()
def _prototypes_from_head(weight: Tensor, features: Tensor) -> Tensor:
    """Return the head's (c, r) rows, scaled to the length of a typical feature."""
    rows = weight.reshape(*weight.shape[:2], -1).sum(2).to(features)
    return F.normalize(rows) * features.norm(dim=1).nan_to_num(1, 1).median()
