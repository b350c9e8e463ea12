"""CUPLOT: learn each batch in stages, from pseudo-labels that class prototypes help to make.

This is the paper's Algorithm 1, whose loop over the stages is `curriculum/loop.py`:

    for each batch:
        run the mean teacher on the mirror images (Appendix A.3)       begin_batch
        for each stage:
            score the waiting samples' gradient consistency (line 3)   score_loss
            admit the most consistent share of them (line 4)
            make pseudo-labels from the prototypes (line 5)            _make_pseudo_labels
            take a step on the admitted samples (line 6)               loss_calculation
        move the teacher towards the student                           end_batch
        predict the batch with the student                             predict_as_is

docs/method.md gives each departure from the paper with its reason.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin import Method, Stage, blocks, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks.input_filter import parameters_without_filter
from cuplot_plugin.blocks.wrappers import LogitOffset
from cuplot_plugin.methods.cuplot.class_prior import ClassPrior
from cuplot_plugin.methods.cuplot.options import CuplotOptions
from cuplot_plugin.methods.cuplot.pseudo_labels import mixed_labels, printed_labels


@register_method("cuplot")
class Cuplot(Method, staged=True, predicts="after", revision=2):
    Options = CuplotOptions

    def configure_model(self) -> None:
        super().configure_model()
        if self.options.lr_scale > 0:  # Otherwise these gradients would be computed in vain.
            self.model.requires_grad_()

    def make_parts(self) -> None:
        self._bank = blocks.MemoryBank(self.options.bank_size, device_of(self.model))
        self._teacher = blocks.make_teacher(self.model) if self.options.teacher else None
        self._prior = ClassPrior(device_of(self.model)) if self.options.class_prior else None
        if self.options.pull:
            self._source = blocks.frozen_copies(parameters_without_filter(self.model))

    def collect_params(self) -> list[dict[str, Any]]:
        parameters, in_norms = super().collect_params(), set(blocks.norm_parameters(self.model))
        other_lr = self.setting("OPTIM.LR") * self.options.lr_scale
        return [
            {"params": [p for p in parameters if p in in_norms]},
            {"params": [p for p in parameters if p not in in_norms], "lr": other_lr},
        ]

    @torch.no_grad()
    def begin_batch(self, images: Tensor) -> None:
        options, head = self.options, self.head_for(images)
        if not (options.adapt_head and options.lr_scale > 0):  # Only a batch can show the head.
            head.freeze()
        self._pseudo_labels: Tensor | None = None  # (n, c) logits, from the latest stage
        if self._teacher is not None:
            view = images.flip(3) if options.flip and images.dim() == 4 else images
            self._teacher_logits, self._teacher_features = head.forward(view, self._teacher)

    def score_loss(self, logits: Tensor) -> Tensor:
        """Return the losses whose gradients g_i order the batch (Eq. 4)."""
        logits = at_least_float32(logits)
        targets = self._labelling_logits(logits)
        if not self.options.as_printed:
            return blocks.hard_cross_entropy(logits, targets)
        earlier_labels = self._pseudo_labels
        return blocks.cross_entropy(logits, targets if earlier_labels is None else earlier_labels)

    def loss_calculation(self, stage: Stage) -> Tensor:
        """Return the loss of Eq. 3 on the admitted samples, with the recipe's two terms."""
        options = self.options
        with torch.no_grad(), torch.autocast(stage.images.device.type, enabled=False):
            self._pseudo_labels = self._make_pseudo_labels(stage)
        logits = self._with_prior(at_least_float32(stage.logits))
        losses = blocks.cross_entropy(logits, self._pseudo_labels)
        if options.entropy:
            losses = losses + options.entropy * blocks.entropy(logits)
        if options.diversity:
            log_prior = None if self._prior is None else self._prior.log_weights()
            losses = losses + options.diversity * blocks.diversity_loss(logits, log_prior)
        losses = losses[stage.admitted]
        return losses.sum() if options.as_printed else losses.mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        if self._teacher is not None:
            blocks.update_teacher(self._teacher, self.model, self.options.momentum)
        if self.options.pull:  # An input filter is left out, since it has its own decay.
            weights = parameters_without_filter(self.model)
            torch._foreach_lerp_([*weights], [*self._source], self.options.pull)

    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._with_prior(super().predict_as_is(images))

    def predict_from_stage(self, stage: Stage) -> Tensor:
        if self._is_prediction_overridden():
            return super().predict_from_stage(stage)
        return self._with_prior(stage.logits.detach())

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        if self._is_prediction_overridden():
            return super().network_for_export(images)  # The subclass must define its own export.
        if self._prior is None:
            return self.model
        return LogitOffset(self.model, self._prior.log_weights())

    def labels_for_record(self, stage: Stage) -> Tensor:
        return stage.logits if self._pseudo_labels is None else self._pseudo_labels

    def _make_pseudo_labels(self, stage: Stage) -> Tensor:
        """Add the newly admitted samples to the bank, and label the whole batch (Eq. 8 to 10)."""
        options = self.options
        logits, features = self._labelling_logits(stage.logits), stage.features
        if self._teacher is not None:
            features = (features + self._teacher_features) / 2
        if self._prior is not None and self._pseudo_labels is None:  # This is the first stage.
            self._prior.update(logits)
        logits = self._with_prior(logits)

        to_unit_norm = partial(F.normalize, p=1 if options.as_printed else 2)  # Eq. 9
        z = to_unit_norm(features)
        self._bank.seed(self.head_for(stage.images), z, logits, to_unit_norm)
        self._bank.add(z[stage.new], logits[stage.new])
        prototypes = self._bank.prototypes()  # Eq. 10
        if options.as_printed:
            return printed_labels(z, prototypes, options.temperature)
        return mixed_labels(z, prototypes, logits, options.temperature, options.head_weight)

    def _labelling_logits(self, student_logits: Tensor) -> Tensor:
        """Return the mean of the student's logits and any teacher's, as constants."""
        logits = at_least_float32(student_logits.detach())
        return logits if self._teacher is None else (logits + self._teacher_logits) / 2

    def _with_prior(self, logits: Tensor) -> Tensor:
        return logits if self._prior is None else logits + self._prior.log_weights()

    def _is_prediction_overridden(self) -> bool:
        return type(self).predict_as_is is not Cuplot.predict_as_is
