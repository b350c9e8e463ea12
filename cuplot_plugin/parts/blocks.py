"""A network's residual blocks, and DPLOT's choice of those that bear on the domain alone."""

from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.head import Head
from cuplot_plugin.base.losses import entropy
from cuplot_plugin.base.modules import compute_logits, device_of, to_device
from cuplot_plugin.parts.source_data import SourceData, class_means
from cuplot_plugin.parts.teacher import make_teacher

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LISTS = (nn.Sequential, nn.ModuleList)
_NOISE, _RATE, _MOST_STEPS, _MOST_FOR_MEANS = 0.5, 1e-3, 2001, 64_000


def blocks_of(model: nn.Module) -> list[str]:
    """The innermost members of lists that have several weighted layers, and are no lists.

    In a plain stack of layers, each weighted layer but the last counts as one.
    """
    weighted = [name for name, layer in model.named_modules() if isinstance(layer, _WEIGHTED)]
    members = [
        f"{name}.{own}".lstrip(".")
        for name, parent in model.named_modules()
        for own, child in parent.named_children()
        if isinstance(parent, _LISTS) and not isinstance(child, _LISTS)
    ]
    large = [name for name in members if 1 < _inside(name, weighted) < len(weighted)]
    return [name for name in large if not _inside(name, large)] or weighted[:-1] or weighted


def class_keeping(head: Head, source: SourceData, generator: torch.Generator) -> Tensor:
    """For each block, from 0 to 1: how little the class means move as it learns noise."""
    model, cosines = head.model, []
    before = class_means(head, source, _MOST_FOR_MEANS)
    for name in blocks_of(model):
        trial = make_teacher(model)
        optimiser = torch.optim.Adam(trial.get_submodule(name).requires_grad_().parameters(), _RATE)
        for images, _ in islice(source.one_pass(device_of(model)), _MOST_STEPS):
            noise = to_device(torch.randn(images.shape, generator=generator), images.device)
            with torch.enable_grad():
                entropy(compute_logits(trial, images + _NOISE * noise)).mean().backward()
            optimiser.step()
            optimiser.zero_grad()
        after = class_means(head, source, _MOST_FOR_MEANS, trial)
        cosines.append(F.cosine_similarity(before, after).mean())
    scores = torch.stack(cosines)
    return ((scores - scores.min()) / (scores.max() - scores.min())).nan_to_num(1)


def _inside(name: str, others: list[str]) -> int:
    return sum(other.startswith(f"{name}.") for other in others)
