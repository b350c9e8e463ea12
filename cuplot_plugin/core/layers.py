"""What any method can learn beside its own parameters: an input filter, and the first layers."""

from typing import Any

import torch
from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.parts.input_filter import Filtered, WidelyFiltered


class Layers(Options):
    node = "LAYERS"

    filter_lr: float = option(
        0.0, "The learning rate of a filter in front of the model. 0: no filter.", least=0
    )
    wide_filter: bool = option(
        False,
        "Whether the filter also mends contrast, a cast, exposure and specks, as cuplot_auto's.",
        only_if=lambda o: o.filter_lr,
    )
    filter_every_stage: bool = option(
        False,
        "Whether the filter learns in every stage of a batch, and not only in the last.",
        only_if=lambda o: o.filter_lr,
    )
    early_lr: float = option(
        0.0, "The learning rate of the first convolutions. 0: as the method has it.", least=0
    )
    early: int = option(
        3,
        "How many convolutions count as the first, in the order that the model declares.",
        least=1,
        only_if=lambda o: o.early_lr,
    )
    early_patches: bool = option(
        True,
        "Whether a transformer's patch embedding counts among the first convolutions.",
        only_if=lambda o: o.early_lr,
    )

    def with_parts(self, model: nn.Module) -> nn.Module:
        if not self.filter_lr or isinstance(model, Filtered):
            return model
        kind = WidelyFiltered if self.wide_filter else Filtered
        return kind(model, next(model.parameters(), torch.empty(0)), self.filter_every_stage)

    def groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """For the optimiser. Their parameters are made to require grad."""
        groups: list[dict[str, Any]] = []
        if self.filter_lr and isinstance(model, Filtered):
            gains = model.log_gains.requires_grad_()
            once = not self.filter_every_stage
            groups.append({"params": [gains], "lr": self.filter_lr, "once": once})
        if self.early_lr:
            convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
            if not convolutions:
                raise InputError("The model has no nn.Conv2d layer. Set LAYERS.EARLY_LR 0.")
            first = convolutions[: self.early]
            early = nn.ModuleList(c for c in first if self.early_patches or not _embeds_patches(c))
            early.requires_grad_()
            groups.append({"params": list(early.parameters()), "lr": self.early_lr})
        return groups


def _embeds_patches(layer: nn.Conv2d) -> bool:
    """Its weights are small and many, and no normalisation follows that would undo their scale."""
    return layer.stride == layer.kernel_size != (1, 1)
