"""All that cuplot_auto does to the images of one domain. The model itself is never changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import (
    compute_logits,
    flattened,
    norm_parameters,
    to_device,
    values_replaced,
)
from cuplot_plugin.blocks.batch_norm import BatchNormCall, layers_with_source_statistics
from cuplot_plugin.blocks.input_filter import WideInputFilter
from cuplot_plugin.blocks.state import LazyModule
from cuplot_plugin.blocks.teacher import make_teacher
from cuplot_plugin.blocks.wrappers import LogitSum
from cuplot_plugin.methods.cuplot_auto.learning import Learning
from cuplot_plugin.methods.cuplot_auto.trial import Choice, Trial, is_blind
from cuplot_plugin.shift import alignment
from cuplot_plugin.shift.frozen import FrozenRestoration
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.spectrum import BANDS, is_image_batch

# A layer closes at most this share of its gap, and the later layers take up what is left. Some of a
# gap is no shift: BatchNorm's own statistics may be of augmented images, or of another data set.
_MOST_ALIGNED = 0.4


class Network:
    """The model, with the tensors that a correction stands in for."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.norms = norm_parameters(model)
        self.layers = layers_with_source_statistics(model)

    def statistics(self) -> list[Tensor]:
        """Return every BatchNorm layer's running mean, and then every one's variance."""
        return [getattr(x, name) for name in ("running_mean", "running_var") for x in self.layers]


class Correction(LazyModule):
    shift: Tensor  # The change of signature that restoration takes back.
    moments: Tensor  # (4, all BatchNorm channels): the running means of `image_moments`.
    statistics: Tensor  # (2, all BatchNorm channels): the aligned means and variances.

    def __init__(self, network: Network, like: Tensor, has_filter: bool) -> None:
        super().__init__()
        self.trial, self.learning = Trial(), Learning()
        self.offsets = nn.Parameter(torch.zeros_like(flattened(network.norms)).to(like))
        self.filter, self._has_filter = WideInputFilter(nn.Identity(), like), has_filter
        self.register_buffer("shift", like.new_zeros(3, 1 + BANDS))
        self.register_buffer("moments", like.new_empty(0))
        self.register_buffer("statistics", like.new_empty(0))

    @torch.no_grad()
    def clear(self) -> None:
        self.trial.clear()
        self.learning.clear()
        for tensor in (self.shift, self.offsets, self.filter.log_gains):
            tensor.zero_()
        self.moments, self.statistics = self.moments.new_empty(0), self.statistics.new_empty(0)

    def corrected(self, images: Tensor, reference: Reference) -> Tensor:
        """Return the images after restoration, and then the learned filter."""
        restored = reference.restored(images, self.shift)
        return self.filter(restored) if self._has_filter and is_image_batch(images) else restored

    @contextmanager
    def applied_to(self, network: Network) -> Iterator[None]:
        """Inside this block the model has the learned weights, and any aligned statistics."""
        wants_statistics = self.trial.choice == Choice.ALIGNED or bool(self.trial.is_migrated)
        is_aligned = wants_statistics and self.statistics.numel() > 0
        weights = flattened(network.norms).to(self.offsets) + self.offsets.detach()
        with (
            values_replaced(network.norms, weights),
            values_replaced(network.statistics() if is_aligned else [], self.statistics.flatten()),
        ):
            yield

    @torch.no_grad()
    def predict(self, network: Network, images: Tensor, reference: Reference) -> Tensor:
        with self.applied_to(network):
            return compute_logits(network.model, self.corrected(images, reference))

    def exported(self, network: Network, reference: Reference) -> nn.Module:
        """Return a copy of the model with all of this built in."""
        with self.applied_to(network):
            layers = [
                FrozenRestoration(reference, self.shift),
                LogitSum(make_teacher(network.model)),
            ]
        if self.filter.log_gains.any():
            layers.insert(1, make_teacher(self.filter))
        return nn.Sequential(*layers).to(self.shift.device)

    @torch.no_grad()
    def calibrate(
        self,
        network: Network,
        images: Tensor,
        source: Tensor | None,
        weights: Tensor,
        shift: Tensor,
        reference: Reference,
    ) -> Tensor:
        """Estimate both closed-form corrections, and try them. Return the chosen one's logits."""
        trial = self.trial
        source = compute_logits(network.model, images) if source is None else source
        if is_blind(source.shape[1], reference):
            trial.give_up()
            return source
        logits = self._try(network, images, source, weights, shift, reference)
        if trial.is_migrated and (trial.proves_worse(Choice.ALIGNED) or trial.has_failed()):
            self.clear()  # It was learned for another shift, so this one gets the usual trial.
            logits = self._try(network, images, source, weights, shift, reference)
        if trial.proves_worse(Choice.RESTORED):
            # The model's usual inputs may be no photographs. Alignment then gets a trial alone.
            self.clear()
            trial.may_restore.fill_(False)
            logits = self._try(network, images, source, weights, shift, reference)
        return logits[trial.choice]

    def _try(
        self,
        network: Network,
        images: Tensor,
        source: Tensor,
        weights: Tensor,
        shift: Tensor,
        reference: Reference,
    ) -> Tensor:
        """Let the trial judge each choice on the images, and return the (choices, n, c) logits."""
        trial, restored, after_restoring = self.trial, images, source
        if trial.may_restore and shift.any() and is_image_batch(images):
            self.shift.copy_(shift)
            restored = reference.restored(images, self.shift)
            after_restoring = compute_logits(network.model, restored)
        trial.count += weights.sum()
        on_cpu = after_restoring.float().cpu()
        imbalance = trial.count_classes(Choice.RESTORED, on_cpu, weights, reference)
        after_aligning = after_restoring
        if trial.is_migrated:  # There are no estimates to continue, so it is tried as it is.
            after_aligning = self.predict(network, images, reference)
        elif network.layers:
            after_aligning = self._align(network, restored, weights, imbalance, reference)
        logits = torch.stack([source, after_restoring, after_aligning])
        trial.judge(logits.float().cpu(), weights, reference)
        return logits

    def _align(
        self,
        network: Network,
        images: Tensor,
        weights: Tensor,
        imbalance: float,
        reference: Reference,
    ) -> Tensor:
        """Average the images into each layer's moments, and return the logits under alignment."""
        layers, count = network.layers, float(self.trial.count)
        if not len(self.moments):
            self.statistics = flattened(network.statistics()).view(2, -1).to(self.statistics)
            self.moments = self.statistics.new_zeros(4, self.statistics.shape[1])
        moments = alignment.by_layer(layers, self.moments)
        statistics = alignment.by_layer(layers, self.statistics)
        targets, by_chance, class_shares = {}, 1 / count, {}
        if reference.is_measured:
            targets = alignment.by_layer(layers, to_device(reference.moments, images.device))
            class_shares = dict(zip(layers, reference.class_shares.tolist(), strict=True))
            by_chance += 1 / float(reference.count)
        batch_weight = float(weights.sum()) / count
        shares = to_device(weights / weights.sum(), images.device)[:, None]

        def estimate(call: BatchNormCall, depth: float) -> Tensor:
            layer, new = call.layer, alignment.image_moments(call)
            # A model may fold frames or views into the batch's axis.
            mean = (new * shares).sum(1) if new.shape[1] == len(shares) else new.mean(1)
            alignment.average_into(moments[layer], mean, batch_weight)
            # The class explains none of an image's pixel statistics, and all of its last features.
            # No mix of classes explains more than one class did in the reference.
            explained = by_chance + min(depth * imbalance, class_shares.get(layer, 1))
            aligned = alignment.aligned_statistics(
                call, moments[layer], explained, targets.get(layer), _MOST_ALIGNED
            )
            return statistics[layer].copy_(aligned)

        with alignment.estimating_statistics(layers, estimate):
            return compute_logits(network.model, images)
