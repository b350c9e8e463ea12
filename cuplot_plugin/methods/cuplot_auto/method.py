"""cuplot_auto's handling of a batch:

gather small batches until there are enough samples
if a probe is due: measure the gradients' agreement at the source's weights
if the stream is not shifted: predict with the source model
choose the largest α of α-BN under which the predicted classes are balanced enough
step on SHOT-IM's loss, with a learning rate that grows with the agreement
decay the weights towards the source's
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, blocks, option, register_method
from cuplot_plugin.base.modules import buffers_preserved
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.blocks.imbalance import PredictionStats, prediction_stats
from cuplot_plugin.blocks.input_filter import WideInputFilter, input_filters
from cuplot_plugin.gradients.agreement import (
    Agreement,
    SampleGradients,
    agreement,
    summed_gradients,
)
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.methods.cuplot_auto.alpha_bn import AlphaBatchNorm
from cuplot_plugin.methods.cuplot_auto.detector import SHIFT_THRESHOLD, ShiftDetector
from cuplot_plugin.methods.cuplot_auto.losses import information_loss, leave_one_out_diversity

# This is the most class imbalance that may show under each α. A larger α hides more of it.
_MAX_IMBALANCE = {1.0: 0.04, 0.5: 0.16, 0.25: 0.76}
_BALANCED, _VERY_IMBALANCED = _MAX_IMBALANCE[0.5], _MAX_IMBALANCE[0.25]
_MIN_CONFIDENCE_RATIO = 0.9  # α = 1 must keep this share of the confidence that α = 0.5 gives.
_MIN_CONFIDENCE_GAIN = 0.08  # Any learning gains some confidence, so a real gain must exceed this.
_AGREEMENT_FOR_FULL_LR = 0.02
_MIN_LR_SCALE_IF_BALANCED = 0.25
_RETAINED, _RETAINED_IF_IMBALANCED = 0.97, 0.9  # The share of what was learned that a batch keeps.
_MANY_CLASSES = 128
_ADAM_BETAS = (0.5, 0.9)
# These keys are the other methods'. They are fixed, so that no inherited config can change them.
_FIXED = {"optim_method": "Adam", "optim_lr": 1e-3, "beta": 0.9, "wd": 0, "steps": 1}
_FIXED |= {"filter_lr": 0, "early_lr": 0, "reset_after_num_updates": 0}

Gradients = Sequence[Tensor | None]


class _Pass(NamedTuple):
    """A forward pass of the adapted model."""

    logits: Tensor
    stats: PredictionStats
    alpha: float
    per_sample: SampleGradients | None  # This needs α = 0, since batch statistics couple samples.


@register_method("cuplot_auto")
class CuplotAuto(Method, fixed=_FIXED):
    class Options(cuplot_plugin.Options):
        norm_rate: float = option(0.01, "The top learning rate of normalisation layers.", least=0)
        filter_rate: float = option(
            0.15,
            "The input filter's top learning rate. 0: no filter, for other inputs than images.",
            least=0,
        )
        enough: int = option(
            64, "Smaller batches are gathered into so many samples before it learns.", least=8
        )

    def configure_model(self) -> None:
        self.model.eval().requires_grad_(False)
        blocks.use_source_statistics(self.model)
        nn.ParameterList(blocks.norm_parameters(self.model)).requires_grad_()

    def make_parts(self) -> None:
        self._norms = blocks.norm_parameters(self.model)
        self._source = blocks.frozen_copies(self._norms)
        self._detector, self._alpha_bn = ShiftDetector(), AlphaBatchNorm(self.model)
        self._gathered = blocks.SampleBuffer()
        if self.options.filter_rate and self._norms:
            self.model = WideInputFilter(self.model, self._norms[0])

    def collect_params(self) -> list[dict[str, Any]]:
        gains = [input_filter.log_gains for input_filter in input_filters(self.model)]
        return [{"params": group, "betas": _ADAM_BETAS} for group in (self._norms, gains)]

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        if self.setting("MODEL.EPISODIC") and len(images) < self.options.enough:
            warnings.warn(
                f"cuplot_auto cannot adapt to fewer than {self.options.enough} images, if it is "
                "reset for each batch. Pass larger batches, or unset MODEL.EPISODIC.",
                stacklevel=2,
            )
        batch = self._gathered.concat(images)
        if len(batch) < self.options.enough:
            self._gathered.append(images)
            return self.predict_as_is(images)
        self._gathered.clear()
        logits = self._probe(batch) if self._detector.is_probe_due(len(batch)) else None
        if self._detector.state.is_shifted:
            logits = self._adapt(batch, source_logits=logits)
        if self.get_updater().steps_taken and self.status().predicts == "after":
            logits = self._predict_after_step(batch)
        return self.predict_as_is(images) if logits is None else logits[-len(images) :]

    def adapt_and_report(self, images: Tensor, difficulty: Tensor | None) -> BatchResult:
        """Count samples when their turn to be learned comes, and report the measure of shift."""
        waiting = len(self._gathered) if self._gathered.matches(images) else 0
        result = super().adapt_and_report(images, difficulty)
        count = 0 if len(self._gathered) else waiting + len(images)
        learned = count if result.learned else 0
        shift = self._detector.state.shift or None  # Exactly 0 means that there is no evidence.
        return replace(result, learned=learned, without_step=count - learned, shift=shift)

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        state = self._detector.state
        if not state.uses_adapted_model:
            with self._source_model() as source:
                return blocks.compute_logits(source, images)
        if not state.alpha:
            return blocks.compute_logits(self.model, images)
        with self._alpha_bn.reusing_latest(self.model):
            return blocks.compute_logits(self.model, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        state = self._detector.state
        alpha, is_adapted = state.alpha, state.uses_adapted_model
        with buffers_preserved(self._alpha_bn):
            # The latest statistics are of one batch, and from before its step, so take new ones.
            if state.is_shifted and images is not None and len(images) >= self.options.enough:
                chosen = self._forward_with_best_alpha(images)
                alpha = chosen.alpha
                is_adapted = is_adapted or chosen.stats.imbalance <= _VERY_IMBALANCED
            lacks_statistics = self._alpha_bn.has_layers and not alpha
            if state.is_shifted and (lacks_statistics or not is_adapted):
                warnings.warn(
                    "The latest images had few classes, so the export lacks some or all of what "
                    "cuplot_auto has adapted. Call export(images) with varied ones.",
                    stacklevel=3,
                )
            if not is_adapted:
                with self._source_model() as source:
                    return blocks.make_teacher(source)
            network = blocks.make_teacher(self.model)
            if alpha:
                self._alpha_bn.write_latest_to(network)
            return network

    def _measure_agreement(
        self, logits: Tensor, per_sample: SampleGradients, parameters: Sequence[Tensor]
    ) -> tuple[Agreement, Gradients]:
        """Return the samples' agreement, and the gradient of their summed loss for `parameters`."""
        gradients, summed = per_sample.backward(information_loss(logits), parameters)
        # Only pairs from different classes count, since those of one class agree without a shift.
        return agreement(gradients, logits.argmax(1)), summed

    def _probe(self, batch: Tensor) -> Tensor | None:
        """Measure the shift. If that took the whole batch, return the source model's logits."""
        detector, was_shifted = self._detector, self._detector.state.is_shifted
        images = batch[:: len(batch) // self.options.enough]
        with self._source_model() as source:
            survey(source, images)
            logits, per_sample = self._forward_per_sample(source, images)
            found, _ = self._measure_agreement(logits, per_sample, [])
            if found.mean > SHIFT_THRESHOLD and logits.shape[1] > _MANY_CLASSES:
                found = min(found, self._leave_one_out_agreement(source, images))
            detector.update(found, len(batch))
        if was_shifted and not detector.state.is_shifted:
            self.reset_learning()
            detector.state.shift = found.mean
        if detector.state.is_shifted and self._alpha_bn.has_layers:
            detector.state.max_alpha = self._choose_max_alpha(batch)
        return logits.detach() if len(images) == len(batch) else None

    def _leave_one_out_agreement(self, source: nn.Module, images: Tensor) -> Agreement:
        """Measure again, for many classes. There, a sample makes up most of its class's mean."""
        logits, per_sample = self._forward_per_sample(source, images)
        gradients, _ = per_sample.backward(leave_one_out_diversity(logits), [])
        found = agreement(gradients, logits.argmax(1))
        return Agreement(found.mean / 2, found.error / 2)  # A shift gives twice the usual measure.

    @torch.no_grad()
    def _choose_max_alpha(self, batch: Tensor) -> float:
        """Allow α = 1 only if it keeps the confidence. Heavily augmented models lose theirs."""
        half = self._forward(batch, alpha=0.5).stats
        if half.imbalance > _BALANCED:
            return 0.5
        full = self._forward(batch, alpha=1).stats
        return 1 if full.confidence >= _MIN_CONFIDENCE_RATIO * half.confidence else 0.5

    def _adapt(self, batch: Tensor, source_logits: Tensor | None) -> Tensor:
        """Learn from a shifted batch, and return its logits from before the step."""
        state, chosen = self._detector.state, self._forward_with_best_alpha(batch)
        state.alpha, state.uses_adapted_model = chosen.alpha, True
        is_balanced = chosen.stats.imbalance <= _BALANCED
        if chosen.alpha and not is_balanced:
            state.max_alpha = 0.5
        lr_scale, gradients = self._backward(chosen, is_balanced)
        logits = chosen.logits.detach()
        if chosen.stats.imbalance > _VERY_IMBALANCED:
            # The diversity term may now do harm, which would show as lost confidence.
            if source_logits is None:
                with torch.no_grad(), self._source_model() as source:
                    source_logits = blocks.compute_logits(source, batch)
            gain = chosen.stats.confidence - prediction_stats(source_logits).confidence
            state.confidence_gain = state.confidence_gain / 2 + gain
            state.uses_adapted_model = state.confidence_gain > _MIN_CONFIDENCE_GAIN
            if not state.uses_adapted_model:
                logits = source_logits
        if lr_scale:
            updater = self.get_updater()
            norms, gains = updater.optimizer.param_groups
            norms["lr"] = self.options.norm_rate * lr_scale
            gains["lr"] = self.options.filter_rate * (1 if is_balanced else lr_scale)
            updater.step(gradients=dict(zip(updater.adapted, gradients, strict=True)))
        self._decay_to_source(1 if is_balanced or lr_scale > 0.5 else _RETAINED_IF_IMBALANCED)
        return logits

    def _forward_with_best_alpha(self, batch: Tensor) -> _Pass:
        state = self._detector.state
        # Imbalanced batches tend to come in runs, so after one the limits are twice as strict.
        strictness = 2 if state.steps and not state.alpha else 1
        for alpha, max_imbalance in _MAX_IMBALANCE.items():
            if alpha <= state.max_alpha:
                attempt = self._forward(batch, alpha)
                if strictness * attempt.stats.imbalance <= max_imbalance:
                    return attempt
                del attempt  # This frees its graph before the next pass.
        return self._forward(batch, alpha=0)

    def _forward(self, batch: Tensor, alpha: float) -> _Pass:
        if not alpha:
            logits, per_sample = self._forward_per_sample(self.model, batch)
            return _Pass(logits, prediction_stats(logits), alpha, per_sample)
        with self._alpha_bn.mixing(self.model, alpha):
            logits = blocks.compute_logits(self.model, batch)
        return _Pass(logits, prediction_stats(logits), alpha, None)

    def _forward_per_sample(
        self, model: nn.Module, images: Tensor
    ) -> tuple[Tensor, SampleGradients]:
        per_sample = SampleGradients(model, images, self._norms)
        with per_sample.tape:
            return blocks.compute_logits(model, images), per_sample

    def _backward(self, chosen: _Pass, is_balanced: bool) -> tuple[float, Gradients]:
        """Return the share of the learning rate to step with, from 0 to 1, and the gradients."""
        state, adapted = self._detector.state, self.get_updater().adapted
        found, gradients = Agreement(0, 0), list[Tensor | None]()
        if chosen.per_sample:
            found, summed = self._measure_agreement(chosen.logits, chosen.per_sample, adapted)
            gradients += summed
        elif is_balanced:
            with self._alpha_bn.mixing(self.model, chosen.alpha, remember=False):
                gradients += summed_gradients(self.model, information_loss(chosen.logits), adapted)
        latest = found.mean if is_balanced else found.mean - min(found.error, 0.1)
        state.agreement = (state.agreement + latest) / 2 if state.steps else latest
        state.steps += 1
        if not gradients:
            return 0, gradients
        least = _MIN_LR_SCALE_IF_BALANCED if is_balanced else 0
        return min(1, max(least, state.agreement / _AGREEMENT_FOR_FULL_LR)), gradients

    @torch.no_grad()
    def _decay_to_source(self, retained: float) -> None:
        """Apply the usual decay, and keep only the share `retained` of what that leaves."""
        torch._foreach_lerp_([*self._norms], [*self._source], 1 - _RETAINED * retained)
        for input_filter in input_filters(self.model):
            input_filter.log_gains.mul_(retained)
            input_filter.decay()

    @torch.no_grad()
    def _predict_after_step(self, batch: Tensor) -> Tensor | None:
        """Return logits under fresh α-BN statistics, or None if `predict_as_is` will do."""
        state = self._detector.state
        if state.uses_adapted_model and state.alpha:
            return self._forward(batch, state.alpha).logits
        return None

    @contextmanager
    def _source_model(self) -> Iterator[nn.Module]:
        """Yield the network without the filter, and with the source's weights swapped in."""

        def swap() -> None:
            for own, source in zip(self._norms, self._source, strict=True):
                own.data, source.data = source.data, own.data

        swap()
        try:
            yield self.model.network if isinstance(self.model, WideInputFilter) else self.model
        finally:
            swap()
