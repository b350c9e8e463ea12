"""`nn.MultiheadAttention`, as the linear layers that it is.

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
    """F.multi_head_attention_forward with the samples first; None for a call of another kind."""
    extras = bias_k, bias_v, *others.values(), add_zero_attn, training and dropout_p > 0
    is_plain = all(extra is None or extra is False for extra in extras)
    if not (is_plain and query is key is value and query.dim() == 3) or in_proj_weight is None:
        return None
    if is_causal and attn_mask is None:  # which torch refuses
        return None
    packed = F.linear(query.transpose(0, 1), in_proj_weight, in_proj_bias)
    q, k, v = packed.unflatten(2, (3, num_heads, -1)).permute(2, 0, 3, 1, 4)  # (n, heads, L, d)
    mask, weights = _mask(attn_mask, key_padding_mask, q), None
    if need_weights:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
    output = F.linear(mixed.transpose(1, 2).flatten(2), out_proj_weight, out_proj_bias)
    return output.transpose(0, 1).contiguous(), weights


def _mask(pairs: Tensor | None, padding: Tensor | None, q: Tensor) -> Tensor | None:
    """What is added to the (n, heads, L, L) scores."""
    if pairs is not None and pairs.dim() == 3:
        pairs = pairs.unflatten(0, q.shape[:2])
    masks = [
        m for m in (pairs, None if padding is None else padding[:, None, None]) if m is not None
    ]
    added = [m if m.is_floating_point() else torch.where(m, -math.inf, 0) for m in masks]
    return sum(added[1:], added[0]).to(q.dtype) if added else None
