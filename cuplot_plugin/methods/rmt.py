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
from cuplot_plugin.base.losses import symmetric_cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of
from cuplot_plugin.parts.augment import augment, check_pixels
from cuplot_plugin.parts.contrast import Contrast
from cuplot_plugin.parts.plain import Summed
from cuplot_plugin.parts.source_data import SourceData, class_means, warm_up
from cuplot_plugin.parts.teacher import average, make_teacher, teacher_momentum

_MOST_FOR_PROTOTYPES = 100_000  # source images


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
        momentum: float = teacher_momentum(search=[0.99, 0.999])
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
            means = class_means(self.head_for(images), self._source, _MOST_FOR_PROTOTYPES)
            self._contrast.start(means, self.generator)
            steps, momentum = self.options.num_samples_warm_up // len(images), self.options.momentum
            warm_up(self.model, self._teacher, momentum, self._source, self.get_updater(), steps)

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        own, self._teacher = self.options, make_teacher(self.model)
        self._contrast = Contrast(own.temperature, own.projection_dim, device_of(self.model))

    def collect_params(self) -> list[nn.Parameter]:
        return [*super().collect_params(), *self._contrast.parameters()]

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "RMT")
        self.head_for(images)  # so that each stage's own pass gives its features
        self._view = augment(images, self.generator)
        self._taught = at_least_float32(compute_logits(self._teacher, images))
        replaying = self._source is not None and self.options.lambda_ce_src > 0
        self._replayed = self._source.take(images.device) if self._source and replaying else None

    def loss_calculation(self, stage: Stage) -> Tensor:
        own, rows, head = self.options, stage.admitted, self.head_for(stage.images)
        if not self._contrast.has_started:
            self._contrast.start(_rows_like(stage.features, head.weights()), self.generator)
        view_logits, view_features = head.forward(self._view)
        plain, augmented = (
            symmetric_cross_entropy(at_least_float32(logits), self._taught)[rows].mean()
            for logits in (stage.logits, view_logits)
        )
        contrast = self._contrast(stage.features[rows], view_features[rows])
        loss = own.lambda_ce_trg * (plain + augmented) / 2 + own.lambda_cont * contrast
        if self._replayed is None:
            return loss
        images, labels = self._replayed
        return loss + own.lambda_ce_src * F.cross_entropy(
            compute_logits(self.model, images.to(self._view)), labels
        )

    def end_batch(self) -> None:
        average(self._teacher, self.model, self.options.momentum)

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return stage.logits.detach() + (self._taught if self.options.add_teacher else 0)

    def labels_for_record(self, stage: Stage) -> Tensor:
        return self._taught

    def predict_as_is(self, images: Tensor) -> Tensor:
        logits = super().predict_as_is(images)
        return (
            logits + compute_logits(self._teacher, images) if self.options.add_teacher else logits
        )

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return Summed(self.model, self._teacher) if self.options.add_teacher else self.model


@torch.no_grad()
def _rows_like(features: Tensor, weight: Tensor) -> Tensor:
    """The head's rows, as long as a typical feature."""
    rows = weight.reshape(*weight.shape[:2], -1).sum(2).to(features)
    return F.normalize(rows) * features.norm(dim=1).nan_to_num(1, 1).median()
