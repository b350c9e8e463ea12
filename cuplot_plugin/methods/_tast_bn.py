"""TAST-BN (Jang et al., 2023): TAST on the normalisation layers, with a bank of images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin._errors import InputError
from cuplot_plugin._head import forward_with_features
from cuplot_plugin._modules import logits_of
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._neighbours import NeighbourMethod, NeighbourOptions, by_prototypes
from cuplot_plugin.methods._registry import register

_MOST_IMAGES = 150  # that are forwarded beside a batch


class _ImageBank(MemoryBank):
    def _slots(self, classes: int) -> int:
        """The released code has none for more than 150 classes. We keep one, and use the surest."""
        return max(1, min(self.capacity, _MOST_IMAGES // classes))


@register("tast_bn")
class TastBn(NeighbourMethod):
    def _add_parts(self) -> None:
        self._bank = _ImageBank(self._group(NeighbourOptions).bank_size, self._device)

    def _remember(self, stage: Stage) -> None:
        images = stage.images.flatten(1)
        if not self._bank.is_new and self._bank.features.shape[2] != images.shape[1]:
            raise InputError(
                "TAST-BN forwards its bank's images with the batch, and this batch has another "
                "size of image. Resize all images to one size."
            )
        self._bank.add(images, stage.logits)

    def _predict(self, images: Tensor) -> Tensor:
        if self._robust is not None and not self._bank.is_new:
            with torch.no_grad():  # the batch alone joins the lasting statistics, not the bank
                logits_of(self.model, images)
        return super()._predict(images)

    def _scores(self, images: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self._head is not None
        kept, labels = self._bank.entries(_MOST_IMAGES)
        together = torch.cat([images, kept.view(-1, *images.shape[1:]).to(images)])
        logits, features = forward_with_features(self.model, self._head, together)
        with torch.autocast(features.device.type, enabled=False):
            own, entries = features[: len(images)], features[len(images) :]
            sums = F.one_hot(labels, logits.shape[1]).to(entries).T @ entries
            scores = by_prototypes(features[None], sums[None])
            # Until an image with finite logits has come, each sample votes for itself.
            alone = torch.arange(len(images), device=images.device)[:, None]
            nearest = len(images) + self._nearest(own, entries) if len(entries) else alone
        return scores[:, : len(images)], scores.detach()[:, nearest]
