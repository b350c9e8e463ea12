"""RDumb (Press et al., 2023): ETA, which starts again from the source model at intervals."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin import option, register_method
from cuplot_plugin.methods.eata import Eata


@register_method("rdumb")
class Rdumb(Eata, source=False, fixed={"fisher_alpha": 0}):
    class Options(Eata.Options):
        period: int = option(1000, "Batches between resets, stepped or not.", least=1)

    _batches: Tensor  # since the last reset

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self.register_buffer("_batches", torch.tensor(0))

    def begin_batch(self, images: Tensor) -> None:
        # The reset waits until now, since the period's last batch may predict after its step.
        if self._batches >= self.options.period:
            self.reset_learning()
        self._batches += 1
        super().begin_batch(images)
