"""RMT (Döbler et al., 2023): a mean teacher, a contrast with source prototypes, and source replay.

Without source data there is no warm-up and no replay, and the head's rows stand in for the
prototypes. The released code cannot run that way.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin._errors import InputError
from cuplot_plugin._head import find_head, forward_with_features
from cuplot_plugin._losses import symmetric_cross_entropy
from cuplot_plugin._modules import at_least_float32, logits_of
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._augment import augment, check_pixels
from cuplot_plugin.methods._contrast import Contrast, ContrastOptions
from cuplot_plugin.methods._extractor import WholeModelMethod
from cuplot_plugin.methods._filter import Filtered
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._source_data import SourceData
from cuplot_plugin.methods._teacher import TeacherOptions, average, make_teacher

_MOST_FOR_PROTOTYPES = 100_000  # source images


@dataclass(frozen=True)
class RmtOptions(Options):
    node = "RMT"

    lambda_ce_src: float = option(1.0, "The weight of source replay.", least=0)
    lambda_ce_trg: float = option(1.0, "The weight of self-training.", least=0)
    lambda_cont: float = option(1.0, "The weight of the contrastive term.", least=0)
    num_samples_warm_up: int = option(50_000, "Source images learned before the stream.", least=0)
    add_teacher: bool = option(True, "Predict with the sum of student and teacher.")


@register("rmt")
class Rmt(WholeModelMethod):
    _option_groups = (*WholeModelMethod._option_groups, RmtOptions, ContrastOptions, TeacherOptions)
    _takes_source = _repeats_whole = _uses_head = True

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._source = None if source is None else SourceData(source)
        if self._source is not None:
            self._warm_up(self._source, self._take_class_means(self._source))

    def _add_parts(self) -> None:
        self._own, self._teacher = self._group(RmtOptions), make_teacher(self.model)
        self._contrast = Contrast(self._group(ContrastOptions), self._device)

    def collect_params(self) -> list[nn.Parameter]:
        return [*super().collect_params(), *self._contrast.parameters()]

    def begin_batch(self, images: Tensor) -> None:
        check_pixels(images, "RMT")
        self._view = augment(images, self.generator)
        self._taught = at_least_float32(logits_of(self._teacher, images))
        replaying = self._source is not None and self._own.lambda_ce_src > 0
        self._replayed = self._source.take(images.device) if self._source and replaying else None

    def loss_calculation(self, stage: Stage) -> Tensor:
        assert self._head is not None
        assert stage.features is not None
        own, rows = self._own, stage.admitted
        if not self._contrast.has_started:
            self._contrast.start(self._rows_like(stage.features), self.generator)
        view_logits, view_features = forward_with_features(self.model, self._head, self._view)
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
            logits_of(self.model, images.to(self._view)), labels
        )

    def end_batch(self) -> None:
        average(self._teacher, self.model, self._group(TeacherOptions).momentum)

    def _prediction(self, stage: Stage) -> Tensor:
        return stage.logits.detach() + (self._taught if self._own.add_teacher else 0)

    def _pseudo_labels(self, stage: Stage) -> Tensor:
        return self._taught

    def _predict(self, images: Tensor) -> Tensor:
        logits = super()._predict(images)
        return logits + logits_of(self._teacher, images) if self._own.add_teacher else logits

    @torch.no_grad()
    def _rows_like(self, features: Tensor) -> Tensor:
        """The head's rows, as long as a typical feature."""
        head: Any = self._head_layer
        rows = head.weight.reshape(*head.weight.shape[:2], -1).sum(2).to(features)
        return F.normalize(rows) * features.norm(dim=1).nan_to_num(1, 1).median()

    @torch.no_grad()
    def _take_class_means(self, source: SourceData) -> int:
        """Start the contrast from them. Returns the source's batch size."""
        sums, counts, size = torch.zeros(()), torch.zeros(()), 0
        for images, labels in source.one_pass(self._device):
            if self._head is None:
                check_pixels(images, "RMT")
                self._head, size = find_head(self.model, images), len(images)
            logits, features = forward_with_features(self.model, self._head, images)
            if not 0 <= labels.min() <= labels.max() < logits.shape[1]:
                raise InputError(
                    f"Source labels must be from 0 to {logits.shape[1] - 1}. Mend them."
                )
            members = F.one_hot(labels, logits.shape[1]).to(features).T
            sums, counts = sums + members @ features, counts + members.sum(1)
            if counts.sum() > _MOST_FOR_PROTOTYPES:
                break
        self._contrast.start((sums / counts[:, None])[counts > 0], self.generator)
        return size

    @torch.enable_grad()
    def _warm_up(self, source: SourceData, size: int) -> None:
        steps = self._own.num_samples_warm_up // size
        if isinstance(self.model, Filtered):  # it is for the stream's images, not the source's
            self.model.learns = False
        for step in range(steps):
            images, _ = source.take(self._device)
            self._updater.scale_rates(step + 1, steps)
            logits = logits_of(self.model, images), logits_of(self._teacher, images)
            self._updater.step(symmetric_cross_entropy(*logits).mean())
            self.end_batch()
        self._updater.scale_rates(1, 1)
