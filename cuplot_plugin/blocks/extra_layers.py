"""The config node LAYERS, with which any method can also learn a filter and the first layers."""

from typing import Any

import torch
from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.blocks.input_filter import InputFilter, WideInputFilter


class LayerOptions(Options):
    node = "LAYERS"

    filter_lr: float = option(
        0.0, "The learning rate of a filter in front of the model. 0: no filter.", least=0
    )
    wide_filter: bool = option(
        False,
        "Whether the filter also corrects contrast, a cast, exposure and specks, as cuplot_auto's.",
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
        False,
        "Whether a transformer's patch embedding counts among the first convolutions.",
        only_if=lambda o: o.early_lr,
    )


def add_input_filter(model: nn.Module, options: LayerOptions) -> nn.Module:
    """Return the model behind an input filter, or the model itself if the options ask for none."""
    if not options.filter_lr or isinstance(model, InputFilter):
        return model
    kind = WideInputFilter if options.wide_filter else InputFilter
    return kind(model, next(model.parameters(), torch.empty(0)), options.filter_every_stage)


def extra_param_groups(model: nn.Module, options: LayerOptions) -> list[dict[str, Any]]:
    """Return optimiser groups for the filter and the first convolutions, which are unfrozen."""
    groups: list[dict[str, Any]] = []
    if options.filter_lr and isinstance(model, InputFilter):
        gains, once = model.log_gains.requires_grad_(), not options.filter_every_stage
        groups.append({"params": [gains], "lr": options.filter_lr, "steps_once_per_batch": once})
    if options.early_lr:
        convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
        if not convolutions:
            raise InputError("The model has no nn.Conv2d layer. Set LAYERS.EARLY_LR 0.")
        first = convolutions[: options.early]
        if not options.early_patches:
            # A patch embedding's weights are small, and no normalisation undoes a change of scale.
            first = [layer for layer in first if not _is_patch_embedding(layer)]
        parameters = list(nn.ModuleList(first).requires_grad_().parameters())
        groups.append({"params": parameters, "lr": options.early_lr})
    return groups


def _is_patch_embedding(layer: nn.Conv2d) -> bool:
    return layer.stride == layer.kernel_size and layer.kernel_size != (1, 1)
