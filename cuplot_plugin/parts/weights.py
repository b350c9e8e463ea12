"""ROID's weights (Marsden et al., 2024): high for predictions that are both sure and unusual."""

import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.losses import entropy


def sample_weights(logits: Tensor, usual: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """(n,) weights, and a mask of the samples that are further than most from the (c,) `usual`."""
    diversity = _scaled(1 - F.cosine_similarity(usual[None], logits.softmax(1)))
    certainty = _scaled(-entropy(logits))
    return (diversity * certainty / temperature).exp(), diversity >= diversity.mean()


def _scaled(values: Tensor) -> Tensor:
    """To [0, 1]; all 0 if they are equal, as in a batch of one."""
    return ((values - values.min()) / (values.max() - values.min())).nan_to_num(0)
