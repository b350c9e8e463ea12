"""TAST-BN (Jang et al., 2023): TAST on the normalisation layers, with a bank of images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.parts.bank import MemoryBank
from cuplot_plugin.parts.neighbours import (
    BatchVote,
    NeighbourOptions,
    Scores,
    by_prototypes,
    nearest,
    no_export,
    voted,
)

_MOST_IMAGES = 150  # that are forwarded beside a batch


class _ImageBank(MemoryBank):
    def slots(self, classes: int) -> int:
        """The released code has none for more than 150 classes. We keep one, and use the surest."""
        return max(1, min(self.capacity, _MOST_IMAGES // classes))


@register_method("tast_bn")
class TastBn(Method):
    Options = NeighbourOptions

    def make_parts(self) -> None:
        self._bank = _ImageBank(self.options.bank_size, device_of(self.model))

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images)  # so that each stage's own pass gives its features
        self._vote = BatchVote(self._remember, lambda stage: self._scores(stage.images))

    def loss_calculation(self, stage: Stage) -> Tensor:
        return self._vote.loss(stage)

    def end_batch(self) -> None:
        del self._vote  # and the graph that it holds

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._vote.prediction(stage)

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        if self._bank.is_new:  # a window is filling
            return super().predict_as_is(images)
        if self.setting("ROBUST.ENABLED"):  # the batch alone joins the lasting statistics
            super().predict_as_is(images)
        return voted(self._scores(images))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        raise no_export(type(self).__name__)

    def _remember(self, stage: Stage) -> None:
        images = stage.images.flatten(1)
        if not self._bank.is_new and self._bank.features.shape[2] != images.shape[1]:
            raise InputError(
                "TAST-BN forwards its bank's images with the batch, and this batch has another "
                "size of image. Resize all images to one size."
            )
        self._bank.add(images, stage.logits)

    def _scores(self, images: Tensor) -> Scores:
        kept, labels = self._bank.entries(_MOST_IMAGES)
        together = torch.cat([images, kept.view(-1, *images.shape[1:]).to(images)])
        logits, features = self.head_for(images).forward(together)
        with torch.autocast(features.device.type, enabled=False):
            own, entries = features[: len(images)], features[len(images) :]
            sums = F.one_hot(labels, logits.shape[1]).to(entries).T @ entries
            scores = by_prototypes(features[None], sums[None])
            # Until an image with finite logits has come, each sample votes for itself.
            near = torch.arange(len(images), device=images.device)[:, None]
            if len(entries):
                near = len(images) + nearest(own, entries, self._bank, self.options.neighbours)
        return scores[:, : len(images)], scores.detach()[:, near]
