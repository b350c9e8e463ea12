"""The unadapted model beside a method, to compare with, to fall back to, and to export."""

from contextlib import nullcontext
from typing import Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import adaptable, compute_logits, random_state_preserved
from cuplot_plugin.blocks.batch_norm import use_source_statistics
from cuplot_plugin.blocks.teacher import make_teacher
from cuplot_plugin.shift.source_outputs import Forward, with_features


class SourceModel:
    """This is no module, so that its weights are in no state and no method finds its layers."""

    def __init__(self, model: nn.Module, is_copy: bool) -> None:
        self.model, self._is_copy = model, is_copy
        self._forward: Forward | None = None

    @classmethod
    def copy_of(cls, model: nn.Module) -> Self:
        with torch.inference_mode(False):
            copy = make_teacher(adaptable(model))
            copy.eval()  # A model's own `train` may return None.
            use_source_statistics(copy)  # An earlier session may have left its hooks.
            return cls(copy, is_copy=True)

    def like(self, images: Tensor) -> nn.Module:
        """Return the model. A copy follows the method's, which may have been moved or upcast."""
        if not self._is_copy:
            return self.model
        return self.model.to(images.device, images.dtype if images.is_floating_point() else None)

    @torch.no_grad()
    def outputs(self, images: Tensor, has_features: bool = False) -> tuple[Tensor, Tensor]:
        """Return the (n, c) logits, and the (n, r) features or else none for each image."""
        model = self.like(images)
        # A copy's pass is an extra one, and must not change the method's random numbers.
        with random_state_preserved(images.device) if self._is_copy else nullcontext():
            if not has_features:
                logits = compute_logits(model, images)
                return logits, logits[:, :0]
            self._forward = self._forward or with_features(model, images)
            return self._forward(images)
