"""The patches of a timm or torchvision ViT: the attention that each gets, and dropping some."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import compute_logits


def find_vit(model: nn.Module) -> Any:
    for module in model.modules():
        if _is_timms(module) or _is_torchvisions(module):
            return module
    raise InputError(
        "REM drops the patches that a class token attends to, so it needs a VisionTransformer of "
        "timm or torchvision. Use one of those, or another method."
    )


@torch.no_grad()
def class_attention(model: nn.Module, images: Tensor) -> Tensor:
    """(n, patches), in the last block, averaged over the heads."""
    vit, seen = find_vit(model), list[Tensor]()
    layer = vit.encoder.layers[-1].self_attention if _is_torchvisions(vit) else vit.blocks[-1].attn
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        compute_logits(model, images)
    if _is_torchvisions(vit):
        packed = F.linear(seen[0], layer.in_proj_weight, layer.in_proj_bias)
    else:
        packed = layer.qkv(seen[0])
    queries, keys, _ = packed.unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if hasattr(layer, "q_norm"):
        queries, keys = layer.q_norm(queries), layer.k_norm(keys)
    scores = (queries[:, :, :1] * keys).sum(3) / keys.shape[3] ** 0.5
    return scores.softmax(2).mean(1)[:, _special_tokens(vit) :]


@contextmanager
def only_patches(model: nn.Module, kept: Tensor) -> Iterator[None]:
    """The blocks get only the (n, k) patches, which keep their position embeddings."""
    vit = find_vit(model)

    def drop(_: nn.Module, __: Any, tokens: Tensor) -> Tensor:
        special, patches = tokens.tensor_split([_special_tokens(vit)], 1)
        return torch.cat([special, patches.take_along_dim(kept[:, :, None], 1)], 1)

    with (vit.encoder.dropout if _is_torchvisions(vit) else vit.norm_pre).register_forward_hook(
        drop
    ):
        yield


def _is_timms(module: Any) -> bool:
    has_token = getattr(module, "cls_token", None) is not None
    return has_token and hasattr(module, "norm_pre") and hasattr(module.blocks[-1], "attn")


def _is_torchvisions(module: nn.Module) -> bool:
    return hasattr(module, "class_token") and hasattr(module, "conv_proj")


def _special_tokens(vit: nn.Module) -> int:
    return getattr(vit, "num_prefix_tokens", 1)
