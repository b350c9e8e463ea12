"""cuplot_auto's handling of a batch:

route each image to a domain, or to none
while a domain's trial is open: estimate restoration and alignment, and compare their outputs
images of a domain whose corrections are proven: predict with those, and learn on top of them
all other images: predict with the source model
"""

import warnings
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, blocks, option, register_method
from cuplot_plugin.base.modules import device_of, in_float32
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.blocks.batch_norm import has_batch_statistics
from cuplot_plugin.gradients.slow_path import gradients_of
from cuplot_plugin.methods.cuplot_auto.correction import Correction, Network
from cuplot_plugin.methods.cuplot_auto.trial import is_blind
from cuplot_plugin.shift.frozen import FrozenRouter, RoutedNetworks
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import DOMAINS, NO_DOMAIN, Router, by_domain
from cuplot_plugin.shift.scores import MIN_CLASSES

_RETAINED = 0.97  # A step keeps this share of what was learned, so it lasts about 30 steps.
_MAX_LOSS_CHANGE = 0.5  # In nats. It bounds a step on a model of any depth and scale.
_RATE_WITH_BATCH_NORM = 0.25  # Alignment leaves little to learn, and no statistics follow a step.
_ADAM_BETAS = (0.5, 0.9)
# These keys are the other methods'. They are fixed, so that no inherited config can change them.
_FIXED = {"optim_method": "Adam", "optim_lr": 1e-3, "beta": 0.9, "wd": 0, "steps": 1}
_FIXED |= {"filter_lr": 0, "early_lr": 0, "reset_after_num_updates": 0}
_FIXED |= {"robust": False, "window_length": 1}


@register_method("cuplot_auto")
class CuplotAuto(Method, fixed=_FIXED, restores=True, revision=2):
    class Options(cuplot_plugin.Options):
        norm_rate: float = option(0.01, "The top learning rate of normalisation layers.", least=0)
        filter_rate: float = option(
            0.15, "That of the learned input filter. With both at 0, nothing is learned.", least=0
        )
        enough: int = option(64, "The gradients of so many samples make one step.", least=8)

    def configure_model(self) -> None:
        self.model.eval()
        self.model.requires_grad_(False)
        blocks.use_source_statistics(self.model)
        nn.ParameterList(blocks.norm_parameters(self.model)).requires_grad_(self._learns())

    def make_parts(self) -> None:
        self._network, self._router = Network(self.model), Router()
        like = next(iter(self._network.norms), torch.empty(0, device=device_of(self.model)))
        self._corrections: Any = nn.ModuleList(
            Correction(self._network, like, bool(self.options.filter_rate)) for _ in range(DOMAINS)
        )
        # What an earlier release had learned is offered to each new domain, until one takes it.
        self._migrated = Correction(self._network, like, bool(self.options.filter_rate))
        # A model that stores no statistics needs its batches whole.
        self._may_split_batches = not has_batch_statistics(self.model)
        self._latest_domains = torch.empty(0, dtype=torch.long)

    def collect_params(self) -> list[dict[str, Any]]:
        offsets = [correction.offsets for correction in self._corrections]
        gains = [correction.filter.log_gains for correction in self._corrections]
        return [{"params": group, "betas": _ADAM_BETAS} for group in (offsets, gains)]

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        routing = self._router.update(images, self._reference())
        for domain in routing.founded:
            self._corrections[domain].clear()
            if self._migrated.trial.is_migrated:
                self._corrections[domain].load_state_dict(self._migrated.state_dict())
                self._corrections[domain].trial.verdict.zero_()
            for parameter in self._corrections[domain].parameters():
                self.get_updater().optimizer.state.pop(parameter, None)
        for domain in set(routing.domains.tolist()) - {NO_DOMAIN}:
            weight = routing.weights[routing.domains == domain].sum()
            self._corrections[domain].trial.grow_older(float(weight))

        def adapt(domain: int, members: Tensor, rows: Tensor) -> Tensor:
            # A part of the batch gets a pass of its own, which rounds as the bare method's does.
            source = self.offered_source_logits if len(rows) == len(images) else None
            return self._adapt(domain, members, routing.weights[rows], source)

        logits = by_domain(images, self._in_use(routing.domains, or_on_trial=True), adapt)
        self._latest_domains = self._in_use(routing.domains)
        if self.get_updater().steps_taken and self.status().predicts == "after":
            return self.predict_as_is(images)
        return logits

    def adapt_and_report(self, images: Tensor, difficulty: Tensor | None) -> BatchResult:
        """Count the images that were corrected as learned, and report the size of their shift."""
        result = super().adapt_and_report(images, difficulty)
        corrected = self._latest_domains[self._latest_domains != NO_DOMAIN]
        distances = self._router.distances(self._reference())[corrected]
        shift: float | None = float(distances.sum()) / len(images)
        if is_blind(result.logits.shape[1], self._reference()):
            shift = None
            warnings.warn(
                f"With fewer than {MIN_CLASSES} classes, cuplot_auto changes nothing unless it has "
                "a reference. Give it a few hundred of the model's usual inputs: "
                "reference_images=, --reference DIR or SOURCE.REFERENCE 256.",
                stacklevel=2,
            )
        passed_over = len(images) - len(corrected)
        return replace(result, learned=len(corrected), without_step=passed_over, shift=shift)

    def predict_as_is(self, images: Tensor) -> Tensor:
        if self._is_just_migrated():
            return self._migrated.predict(self._network, images, self._reference())
        domains = self._in_use(self._router.assign(images, self._reference()))
        return by_domain(images, domains, lambda domain, members, _: self._predict(domain, members))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """Return the source model, beside a copy of it for each proven domain."""
        reference = self._reference()
        if self._is_just_migrated():
            warnings.warn(
                "The loaded state is an earlier release's, which knew no domains, so the export "
                "corrects clean images too. Adapt to 128 shifted images first.",
                stacklevel=2,
            )
            return self._migrated.exported(self._network, reference)
        networks = {
            domain: self._corrections[domain].exported(self._network, reference)
            for domain in self._router.existing()
            if self._corrections[domain].trial.choice
        }
        if not networks:
            return self.model
        router = FrozenRouter(self._router, reference).to(device_of(self.model))
        return RoutedNetworks(router, self.model, networks)

    def _is_just_migrated(self) -> bool:
        return bool(self._migrated.trial.choice) and not len(self._router.recent)

    def _reference(self) -> Reference:
        return cast(Reference, self.get_reference())

    def _learns(self) -> bool:
        return bool(self.options.norm_rate or self.options.filter_rate)

    def _in_use(self, domains: Tensor, or_on_trial: bool = False) -> Tensor:
        """Return the domains, with NO_DOMAIN in place of each whose corrections are not proven."""
        if not self._may_split_batches:
            domains = domains.mode().values.expand_as(domains)
        domains = domains.clone()
        for domain in set(domains.tolist()) - {NO_DOMAIN}:
            trial = self._corrections[domain].trial
            if not (trial.choice or (or_on_trial and trial.is_open())):
                domains[domains == domain] = NO_DOMAIN
        return domains

    @torch.no_grad()
    def _predict(self, domain: int, images: Tensor) -> Tensor:
        if domain == NO_DOMAIN or not self._corrections[domain].trial.choice:
            return blocks.compute_logits(self.model, images)
        return self._corrections[domain].predict(self._network, images, self._reference())

    def _adapt(self, domain: int, images: Tensor, weights: Tensor, source: Tensor | None) -> Tensor:
        """Return the logits of one domain's images, from before any step on them.

        `source` are the source model's logits, if a session has computed them already.
        """
        if domain == NO_DOMAIN and source is not None:
            return source
        if domain == NO_DOMAIN or not weights.sum():
            return self._predict(domain, images)
        correction, reference, logits = self._corrections[domain], self._reference(), None
        if correction.trial.is_open():
            shift = self._router.shift_of(domain, reference)
            logits = correction.calibrate(self._network, images, source, weights, shift, reference)
            if correction.trial.is_migrated and correction.trial.choice:
                self._migrated.clear()
        if correction.trial.choice and self._learns():
            return self._learn(correction, images, weights)
        return self._predict(domain, images) if logits is None else logits

    def _learn(self, correction: Correction, images: Tensor, weights: Tensor) -> Tensor:
        learning, network, reference = correction.learning, self._network, self._reference()
        with torch.set_grad_enabled(not learning.is_paused), correction.applied_to(network):
            logits = blocks.compute_logits(self.model, correction.corrected(images, reference))
            if logits.requires_grad:
                losses = learning.losses(logits, weights, reference, self.options.enough)
                adapted = [*network.norms, correction.filter.log_gains]
                with in_float32(losses):
                    learning.add_gradients(gradients_of(self.model, losses.sum(), adapted))
        on_cpu = logits.detach().float().cpu()
        learning.count_classes(on_cpu, weights)
        # The step comes after whichever batch brings the count nearest to the option.
        if learning.gathered + weights.sum() / 2 >= self.options.enough:
            self._step(correction, *learning.finish_step(on_cpu, reference))
        return logits.detach()

    def _step(self, correction: Correction, rate: float, gradient: Tensor) -> None:
        parameters = correction.offsets, correction.filter.log_gains
        if rate and len(gradient):
            updater = self.get_updater()
            parts = gradient.split([len(parameter) for parameter in parameters])
            rate *= _RATE_WITH_BATCH_NORM if self._network.layers else 1
            top_rates = self.options.norm_rate, self.options.filter_rate
            # Adam moves each value by about its rate, so the loss changes by about rate × ‖g‖₁.
            norms = torch.stack([part.abs().sum() for part in parts]).tolist()
            groups = updater.optimizer.param_groups
            for group, top, norm in zip(groups, top_rates, norms, strict=True):
                group["lr"] = rate * min(top, _MAX_LOSS_CHANGE / (norm or 1))
            updater.step(gradients=dict(zip(parameters, parts, strict=True)))
        with torch.no_grad():
            correction.offsets.mul_(_RETAINED)
        correction.filter.decay()
