"""Exporting an adapted model as a plain module, with fixed statistics and none of our hooks."""

import warnings

import torch
from torch import Tensor, nn

from cuplot_plugin.base.casting import upcast_inputs
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import compute_logits, is_close
from cuplot_plugin.blocks.batch_norm import (
    BatchNormCall,
    batch_norm_layers,
    has_batch_statistics,
    intercept_batch_norm,
    keep_batch_statistics,
    set_statistics,
)
from cuplot_plugin.blocks.teacher import make_teacher
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.modes import Mode
from cuplot_plugin.serving.quantisation import fix_quantisers, observers_paused
from cuplot_plugin.serving.recent import ENOUGH_FOR_STATISTICS
from cuplot_plugin.shift.around import AroundMethod


@torch.no_grad()
def export_network(method: Adapter, mode: Mode, images: Tensor | None) -> nn.Module:
    """Return a copy of the method's network, with the statistics that it uses for `images`."""
    if has_batch_statistics(method):
        _check_image_count(images)
    around = next(child for child in method.children() if isinstance(child, AroundMethod))
    with method.without_learning():
        restored = None if images is None else around.restored(images, update=False)
        network = around.wrap_export(mode.wrap_export(method.network_for_export(restored)))
    exported = plain_copy(network)
    if images is None:
        return exported
    copies = dict(zip(batch_norm_layers(network), batch_norm_layers(exported), strict=True))

    def record_statistics(call: BatchNormCall) -> Tensor:
        statistics = call.running_mean, call.running_var
        if call.running_mean is None:
            statistics = call.batch_statistics()
        set_statistics(copies[call.layer], *statistics)
        return call.normalise(*statistics)

    # This interception is the outer one, so it sees the statistics that a mode has chosen.
    with (
        intercept_batch_norm(copies, record_statistics),
        method.without_learning(),
        observers_paused(network),
    ):
        expected = compute_logits(network, images)
    if not is_close(compute_logits(exported, images[:1]), expected[:1]):
        raise InputError(
            "The export would not predict as the method does: an image's logits depend on its "
            "batch or on chance. Give each call of a shared BatchNorm layer a layer of its own, "
            "and turn off what is random at test time. Or serve with predict()."
        )
    return exported


def disagreement(exported: Tensor, served: Tensor, source: Tensor | None) -> float:
    """Return the share of the exported logits' classes that the `served` ones do not support.

    A class counts by its odds against the served one, so a near tie is hardly a disagreement. An
    image that the export has sent to the source model, whose logits are `source`, is none.
    """
    exported, served = exported.float().cpu(), served.float().cpu()
    chosen = served.gather(1, exported.argmax(1, keepdim=True))[:, 0]
    odds = (chosen - served.amax(1)).exp().nan_to_num(1)
    if source is not None:
        odds[torch.tensor([*map(is_close, exported, source.cpu())])] = 1
    return 1 - float(odds.mean())


def _check_image_count(images: Tensor | None) -> None:
    if images is None:
        raise InputError(
            "The export needs BatchNorm statistics, and the method has had no image since it was "
            "built, reset or loaded. Call export(images), with 64 or more."
        )
    if len(images) < ENOUGH_FOR_STATISTICS:
        warnings.warn(
            f"The export has the statistics of only {len(images)} images, and may be poor. Adapt "
            "to 64 or more first.",
            RuntimeWarning,
            stacklevel=5,
        )


def plain_copy(network: nn.Module) -> nn.Module:
    """Return a copy in eval mode, without our hooks, in which no call changes anything."""
    copy = make_teacher(network)
    fix_quantisers(copy)
    for module in copy.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if hook in (keep_batch_statistics, upcast_inputs):
                del module._forward_pre_hooks[key]
                module._forward_pre_hooks_with_kwargs.pop(key, None)
    copy.eval()  # A model's own `train` may return None.
    return copy
