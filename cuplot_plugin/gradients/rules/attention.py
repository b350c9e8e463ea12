"""`nn.MultiheadAttention`, decomposed into its linear layers.

Torch computes it in one function, with the tokens first, so no rule sees a sample's rows.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def self_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    **others: Any,
) -> tuple[Tensor, Tensor | None] | None:
    """Compute F.multi_head_attention_forward batch first, or return None if the call is unusual."""
    extras = bias_k, bias_v, *others.values(), add_zero_attn, training and dropout_p > 0
    is_plain = all(extra is None or extra is False for extra in extras)
    if not (is_plain and query is key is value and query.dim() == 3) or in_proj_weight is None:
        return None
    if is_causal and attn_mask is None:  # Leave it to torch to refuse this.
        return None
    packed = F.linear(query.transpose(0, 1), in_proj_weight, in_proj_bias)
    q, k, v = packed.unflatten(2, (3, num_heads, -1)).permute(2, 0, 3, 1, 4)  # (n, heads, L, d)
    mask, weights = _additive_mask(attn_mask, key_padding_mask, q), None
    if need_weights:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        weights = (scores if mask is None else scores + mask).softmax(-1)
        attended = weights @ v
        if average_attn_weights:
            weights = weights.mean(1)
    else:
        attended = F.scaled_dot_product_attention(q, k, v, mask)
    output = F.linear(attended.transpose(1, 2).flatten(2), out_proj_weight, out_proj_bias)
    return output.transpose(0, 1).contiguous(), weights


def _additive_mask(attn_mask: Tensor | None, padding: Tensor | None, q: Tensor) -> Tensor | None:
    """Return the sum of both masks, in a shape that can be added to (n, heads, L, L) scores."""
    masks = []
    if attn_mask is not None:
        masks.append(attn_mask.unflatten(0, q.shape[:2]) if attn_mask.dim() == 3 else attn_mask)
    if padding is not None:
        masks.append(padding[:, None, None])
    masks = [m if m.is_floating_point() else torch.where(m, -math.inf, 0) for m in masks]
    return sum(masks[1:], masks[0]).to(q.dtype) if masks else None
