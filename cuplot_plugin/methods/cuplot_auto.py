"""One set of settings for any model and stream: gradients' agreement decides whether to learn.

It is not the paper's method. docs/method.md has each decision, and the evidence for it.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.losses import crowding, scale_free_information
from cuplot_plugin.base.modules import (
    at_least_float32,
    buffers_preserved,
    compute_logits,
    device_of,
    norm_parameters,
)
from cuplot_plugin.gradients.agreement import (
    Agreement,
    SampleGradients,
    agreement,
    summed_gradients,
)
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.parts.balance import Outlook, outlook
from cuplot_plugin.parts.blend import BlendedStatistics
from cuplot_plugin.parts.gathering import Gathering
from cuplot_plugin.parts.input_filter import WidelyFiltered
from cuplot_plugin.parts.state import frozen_copies
from cuplot_plugin.parts.statistics import use_source_statistics
from cuplot_plugin.parts.teacher import make_teacher
from cuplot_plugin.parts.vigil import SHIFTED, Vigil

# A share of the batch's statistics, and the most skew that may show with it. The more of them a
# model takes, the better they hide a skew.
_SHARES = {1.0: 0.04, 0.5: 0.16, 0.25: 0.76}
_BALANCED, _SKEWED = _SHARES[0.5], _SHARES[0.25]
_KEPT_CONFIDENCE = 0.9  # by all of the batch's statistics, of that with half
_LEAD = 0.08  # twice the confidence that it must gain on skewed batches: any learning gains some
_FULL_RATE = 0.02  # the agreement at which steps are whole
_LEAST_RATE = 0.25  # on a balanced batch
_KEPT, _KEPT_IF_SKEWED = 0.97, 0.9  # of what has been learned, after each batch
_MANY_CLASSES = 128
_BETAS = (0.5, 0.9)
# These keys are the other methods'. With them fixed, no config that it inherits can change it.
_FIXED = {"optim_method": "Adam", "optim_lr": 1e-3, "beta": 0.9, "wd": 0, "steps": 1}
_FIXED |= {"filter_lr": 0, "early_lr": 0, "reset_after_num_updates": 0}


class _Pass(NamedTuple):
    """A forward pass of the adapted model."""

    logits: Tensor
    outlook: Outlook
    share: float
    samples: SampleGradients | None  # only at the source's statistics: a batch's tie its samples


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
        use_source_statistics(self.model)
        nn.ParameterList(norm_parameters(self.model)).requires_grad_()

    def make_parts(self) -> None:
        self._norms = norm_parameters(self.model)
        self._source = frozen_copies(self._norms)
        self._vigil, self._statistics = Vigil(), BlendedStatistics(self.model)
        self._gathering = Gathering(self.options.enough, device_of(self.model))
        if self.options.filter_rate and self._norms:
            self.model = WidelyFiltered(self.model, self._norms[0])

    def collect_params(self) -> list[dict[str, Any]]:
        gains = [self.model.log_gains] if isinstance(self.model, WidelyFiltered) else []
        return [{"params": group, "betas": _BETAS} for group in (self._norms, gains)]

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        now = self._vigil.beliefs
        if not now.is_trusted:
            with self._as_source() as source:
                return compute_logits(source, images)
        with self._statistics.in_use(self.model, None if now.share else 0):
            return compute_logits(self.model, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        now = self._vigil.beliefs
        share, is_trusted = now.share, now.is_trusted
        with buffers_preserved(self._statistics):
            # The latest statistics are of one batch, and from before its step.
            if now.is_shifted and images is not None and len(images) >= self.options.enough:
                made = self._best_pass(images)
                share, is_trusted = made.share, is_trusted or made.outlook.skew <= _SKEWED
            if now.is_shifted and not (is_trusted and (share or not self._statistics.has_layers)):
                warnings.warn(
                    "The latest images had few classes, so the export lacks some or all of what "
                    "cuplot_auto has adapted. Call export(images) with varied ones.",
                    stacklevel=3,
                )
            if not is_trusted:
                with self._as_source() as source:
                    return make_teacher(source)
            network = make_teacher(self.model)
            if share:
                self._statistics.bake_into(network)
            return network

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        record, updater = self.status().latest, self.get_updater()
        logits, taken = None, updater.taken
        if self.setting("MODEL.EPISODIC") and len(images) < self.options.enough:
            warnings.warn(
                f"cuplot_auto cannot adapt to fewer than {self.options.enough} images, if it is "
                "reset for each batch. Pass larger batches, or unset MODEL.EPISODIC.",
                stacklevel=2,
            )
        if (batch := self._gathering.add(images)) is not None:
            if self._vigil.wants_probe(len(batch)):
                logits = self._probe(batch)
            if self._vigil.beliefs.is_shifted:
                logits = self._adapt(batch, logits)
        count, has_stepped = 0 if batch is None else len(batch), updater.taken > taken
        record.learned, record.without_step = count * has_stepped, count * (not has_stepped)
        record.skipped_updates, updater.skipped = updater.skipped, 0
        record.shift = self._vigil.beliefs.shift or None  # exactly 0 says that there is no evidence
        if batch is not None and has_stepped and self.status().predicts == "after":
            return self._predict_after(batch, images)
        return self.predict_as_is(images) if logits is None else logits[-len(images) :]

    def _probe(self, batch: Tensor) -> Tensor | None:
        """Measure the shift. Returns the source's logits, if it took the whole batch for that."""
        rows, was_shifted = batch[:: len(batch) // self.options.enough], self._is_shifted
        with self._as_source() as source:
            survey(source, rows)
            samples = SampleGradients(source, rows, self._norms)
            with samples.tape:
                logits = compute_logits(source, rows)
            found = self._backward(logits, samples, [])[0]
            if found.mean > SHIFTED and logits.shape[1] > _MANY_CLASSES:
                found = min(found, self._second_opinion(source, rows))
            self._vigil.note(found, len(batch))
        if was_shifted and not self._is_shifted:
            shift = self._vigil.beliefs.shift
            self.reset_learning()
            self._vigil.beliefs.shift = shift
        if self._is_shifted and self._statistics.has_layers:
            self._vigil.beliefs.top_share = self._top_share(batch)
        return logits.detach() if len(rows) == len(batch) else None

    def _second_opinion(self, source: nn.Module, rows: Tensor) -> Agreement:
        """With more classes than samples, each is most of its class's mean, and all grow surer."""
        samples = SampleGradients(source, rows, self._norms)
        with samples.tape:
            logits = compute_logits(source, rows)
        each, _ = samples.backward(crowding(at_least_float32(logits)), [])
        found = agreement(each, logits.argmax(1))
        return Agreement(found.mean / 2, found.error / 2)  # under a shift, it is twice the first

    @torch.no_grad()
    def _top_share(self, batch: Tensor) -> float:
        """A model that was trained with heavy augmentation is lost with test statistics alone."""
        half = self._forward(batch, 0.5).outlook
        if half.skew > _BALANCED:
            return 0.5
        whole = self._forward(batch, 1).outlook
        return 1 if whole.confidence >= _KEPT_CONFIDENCE * half.confidence else 0.5

    def _adapt(self, batch: Tensor, source_logits: Tensor | None) -> Tensor:
        now, made = self._vigil.beliefs, self._best_pass(batch)
        now.share, now.is_trusted = made.share, True
        is_balanced = made.outlook.skew <= _BALANCED
        if made.share and not is_balanced:
            now.top_share = 0.5
        rate, gradients = self._rate_and_gradients(made, is_balanced)
        logits = made.logits.detach()
        if (
            made.outlook.skew > _SKEWED
        ):  # diversity may then do harm, which shows as lost confidence
            if source_logits is None:
                with torch.no_grad(), self._as_source() as source:
                    source_logits = compute_logits(source, batch)
            now.lead = now.lead / 2 + made.outlook.confidence - outlook(source_logits).confidence
            now.is_trusted = now.lead > _LEAD
            logits = logits if now.is_trusted else source_logits
        if rate:
            self._step(gradients, rate, 1 if is_balanced else rate)
        self._fade(1 if is_balanced or rate > 0.5 else _KEPT_IF_SKEWED)
        return logits

    def _best_pass(self, batch: Tensor) -> _Pass:
        """With the most of the batch's statistics that its balance warrants."""
        now = self._vigil.beliefs
        caution = 2 if now.steps and not now.share else 1  # a skewed batch is seldom alone
        for share, most_skew in _SHARES.items():
            if share <= now.top_share:
                made = self._forward(batch, share)
                if caution * made.outlook.skew <= most_skew:
                    return made
                del made  # and its graph
        return self._forward(batch, 0)

    def _forward(self, batch: Tensor, share: float) -> _Pass:
        samples = None if share else SampleGradients(self.model, batch, self._norms)
        with samples.tape if samples else self._statistics.in_use(self.model, share):
            logits = compute_logits(self.model, batch)
        return _Pass(logits, outlook(logits), share, samples)

    def _rate_and_gradients(
        self, made: _Pass, is_balanced: bool
    ) -> tuple[float, Sequence[Tensor | None]]:
        now, adapted = self._vigil.beliefs, self.get_updater().adapted
        gradients: Sequence[Tensor | None] = ()
        found = Agreement(0, 0)
        if made.samples:
            found, gradients = self._backward(made.logits, made.samples, adapted)
        elif is_balanced:
            with self._statistics.in_use(self.model, made.share, keep=False):
                gradients = summed_gradients(self.model, _losses(made.logits), adapted)
        value = found.mean - (0 if is_balanced else min(found.error, 0.1))
        now.agreement = (now.agreement + value) / 2 if now.steps else value
        now.steps += 1
        rate = min(1, max(now.agreement / _FULL_RATE, _LEAST_RATE * is_balanced))
        return rate * bool(gradients), gradients

    def _backward(
        self, logits: Tensor, samples: SampleGradients, summed: Sequence[Tensor]
    ) -> tuple[Agreement, Sequence[Tensor | None]]:
        each, totals = samples.backward(_losses(logits), summed)
        # Samples of one class agree without any shift, and so do junk and the frames of a video.
        return agreement(each, logits.argmax(1)), totals

    def _step(self, gradients: Sequence[Tensor | None], rate: float, filter_rate: float) -> None:
        """The rate is known only after the backward pass, so the step is on a stand-in loss."""
        updater = self.get_updater()
        norms, gains = updater.optimizer.param_groups
        norms["lr"] = self.options.norm_rate * rate
        gains["lr"] = self.options.filter_rate * filter_rate
        pairs = [(p, g) for p, g in zip(updater.adapted, gradients, strict=True) if g is not None]
        flat = (torch.cat([part.flatten() for part in parts]) for parts in zip(*pairs, strict=True))
        updater.step(torch.mul(*flat).sum())

    @torch.no_grad()
    def _fade(self, kept: float) -> None:
        torch._foreach_lerp_([*self._norms], [*self._source], 1 - _KEPT * kept)
        if isinstance(self.model, WidelyFiltered):
            self.model.log_gains.mul_(kept)
            self.model.end_batch()

    @torch.no_grad()
    def _predict_after(self, batch: Tensor, images: Tensor) -> Tensor:
        """The step has changed the batch's statistics, so they are taken again."""
        now = self._vigil.beliefs
        if not (now.is_trusted and now.share):
            return self.predict_as_is(images)
        return self._forward(batch, now.share).logits[-len(images) :]

    @property
    def _is_shifted(self) -> bool:
        return bool(self._vigil.beliefs.is_shifted)

    @contextmanager
    def _as_source(self) -> Iterator[nn.Module]:
        """The model as it was given."""

        def swap() -> None:
            for own, source in zip(self._norms, self._source, strict=True):
                own.data, source.data = source.data, own.data

        swap()
        try:
            yield self.model.network if isinstance(self.model, WidelyFiltered) else self.model
        finally:
            swap()


def _losses(logits: Tensor) -> Tensor:
    return scale_free_information(at_least_float32(logits))
