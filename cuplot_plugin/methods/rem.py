"""REM (Han et al., 2025): the more of an object is masked, the less confident a ViT should be."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks import compute_logits, cross_entropy, entropy
from cuplot_plugin.blocks.selection import freeze_top_layers


@register_method("rem")
class Rem(Method, repeats_whole=True):
    class Options(cuplot_plugin.Options):
        drop: float = option(
            0.1,
            "The share of patches that the first view loses. The second loses twice that.",
            above=0,
            below=0.5,
            search=[0.05, 0.1, 0.2],
        )
        rank_weight: float = option(1.0, "The weight of the order of the entropies.", least=0)

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)
        _find_vit(self.model)  # This refuses any other model.

    def begin_batch(self, images: Tensor) -> None:
        self._least_attended = class_attention(self.model, images).argsort(1)

    def loss_calculation(self, stage: Stage) -> Tensor:
        views, order = [stage.logits[stage.admitted]], self._least_attended[stage.admitted]
        for dropped in (self.options.drop, 2 * self.options.drop):
            kept = max(1, int(order.shape[1] * (1 - dropped)))
            with only_patches(self.model, order[:, :kept]):
                views.append(compute_logits(self.model, stage.images[stage.admitted]))
        # Of each two views, the one with fewer patches learns the other's prediction, and the one
        # with more patches should have the lower entropy.
        losses = [
            cross_entropy(fewer, more.detach())
            + self.options.rank_weight * (entropy(more) - entropy(fewer.detach())).relu()
            for more, fewer in combinations(map(at_least_float32, views), 2)
        ]
        return torch.stack(losses).sum(0).mean()


@torch.no_grad()
def class_attention(model: nn.Module, images: Tensor) -> Tensor:
    """Return the (n, patches) attention of the last block's class token, averaged over heads."""
    vit, inputs = _find_vit(model), list[Tensor]()
    layer = vit.encoder.layers[-1].self_attention if _is_torchvision(vit) else vit.blocks[-1].attn
    with layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        compute_logits(model, images)
    if _is_torchvision(vit):
        packed = F.linear(inputs[0], layer.in_proj_weight, layer.in_proj_bias)
    else:
        packed = layer.qkv(inputs[0])
    queries, keys, _ = packed.unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if hasattr(layer, "q_norm"):
        queries, keys = layer.q_norm(queries), layer.k_norm(keys)
    scores = (queries[:, :, :1] * keys).sum(3) / keys.shape[3] ** 0.5  # (n, heads, tokens)
    return scores.softmax(2).mean(1)[:, _count_prefix_tokens(vit) :]


@contextmanager
def only_patches(model: nn.Module, kept: Tensor) -> Iterator[None]:
    """Give the ViT's blocks only the (n, k) `kept` patches, with their position embeddings."""
    vit = _find_vit(model)

    def drop_patches(_: nn.Module, __: Any, tokens: Tensor) -> Tensor:
        prefix, patches = tokens.tensor_split([_count_prefix_tokens(vit)], 1)
        return torch.cat([prefix, patches.take_along_dim(kept[:, :, None], 1)], 1)

    before_blocks = vit.encoder.dropout if _is_torchvision(vit) else vit.norm_pre
    with before_blocks.register_forward_hook(drop_patches):
        yield


def _find_vit(model: nn.Module) -> Any:
    for module in model.modules():
        if _is_timm(module) or _is_torchvision(module):
            return module
    raise InputError(
        "REM drops the patches that a class token attends to, so it needs a VisionTransformer of "
        "timm or torchvision. Use one of those, or another method."
    )


def _is_timm(module: Any) -> bool:
    has_token = getattr(module, "cls_token", None) is not None
    return has_token and hasattr(module, "norm_pre") and hasattr(module.blocks[-1], "attn")


def _is_torchvision(module: nn.Module) -> bool:
    return hasattr(module, "class_token") and hasattr(module, "conv_proj")


def _count_prefix_tokens(vit: nn.Module) -> int:
    return getattr(vit, "num_prefix_tokens", 1)
