"""TAST-BN (Jang et al., 2023): TAST on the normalisation layers, with a bank of images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin import Stage, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.blocks import MemoryBank, compute_logits
from cuplot_plugin.methods.tast import NeighbourVoting, Scores, prototype_scores

_MAX_IMAGES = 150  # So many of the bank's images are forwarded beside a batch.


class _ImageBank(MemoryBank):
    def slots_per_class(self, classes: int) -> int:
        """Keep at least one. The released code has none if there are more than 150 classes."""
        return max(1, min(self.capacity, _MAX_IMAGES // classes))


@register_method("tast_bn")
class TastBn(NeighbourVoting):
    def make_parts(self) -> None:
        self._bank = _ImageBank(self.options.bank_size, device_of(self.model))

    def add_to_bank(self, stage: Stage) -> None:
        images = stage.images.flatten(1)
        if not self._bank.is_new and self._bank.features.shape[2] != images.shape[1]:
            raise InputError(
                "TAST-BN forwards its bank's images with the batch, and this batch has another "
                "size of image. Resize all images to one size."
            )
        self._bank.add(images, stage.logits)

    def compute_scores(self, images: Tensor, stage: Stage | None = None) -> Scores:
        if stage is None and self.setting("ROBUST.ENABLED"):
            compute_logits(self.model, images)  # Only the batch may enter the running statistics.
        (banked, labels), n = self._bank.entries(_MAX_IMAGES), len(images)
        together = torch.cat([images, banked.view(-1, *images.shape[1:]).to(images)])
        logits, features = self.head_for(images).forward(together)
        with torch.autocast(features.device.type, enabled=False):
            entries = features[n:]
            class_sums = F.one_hot(labels, logits.shape[1]).to(entries).T @ entries
            scores = prototype_scores(features[None], class_sums[None])
            if len(entries):
                nearest = n + self.nearest(features[:n], entries)
            else:  # No image with finite logits has come yet, so each sample votes for itself.
                nearest = torch.arange(n, device=images.device)[:, None]
        return Scores(scores[:, :n], scores.detach()[:, nearest])
