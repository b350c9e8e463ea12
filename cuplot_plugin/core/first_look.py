"""What a first batch shows of the model, that would otherwise go wrong in silence."""

import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import MASKED, compute_logits, norm_parameters, trial_pass
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.parts.part import Part, parameters_of_parts

_ENOUGH = 32  # values in [0, 1], which logits would hardly all be


def first_look(model: nn.Module, images: Tensor) -> Tensor | None:
    """Warns of what it finds. Returns the (c,) classes that the model masks, if there are any."""
    own_norms: dict[nn.Module, None] = {}
    known = set(norm_parameters(model))

    def note(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if _normalises(layer, inputs, output):
            own_norms[layer] = None

    with ExitStack() as hooks, trial_pass(model, images), torch.no_grad():
        for layer in model.modules() if any(p.requires_grad for p in known) else ():
            if _has_frozen_vectors(layer, known):
                hooks.enter_context(layer.register_forward_hook(note))
        logits = compute_logits(model, images).float().cpu()
    if own_norms:
        _warn(
            f"{len(own_norms)} layers such as {type(next(iter(own_norms))).__name__} normalise, "
            "but are of no class that we know, and so do not learn. Make that a subclass of "
            "nn.LayerNorm or nn.GroupNorm, or use a method that adapts all layers, such as cuplot."
        )
    if _are_chances(logits):
        _warn(
            "The model's outputs look like probabilities, and are taken for logits: confidences "
            "and entropies will be wrong. Remove its last softmax or sigmoid, or take their log."
        )
    ours = parameters_of_parts(model)  # a part decides for itself when it learns
    found = survey(model, images).still if any(p.requires_grad for p in model.parameters()) else ()
    if still := [name for name in found if model.get_parameter(name) not in ours]:
        _warn(
            f"{len(still)} parameters such as {still[0]} should learn, and get no gradient. Unless "
            "the logits do not need them, take them out of no_grad, detach or a cache."
        )
    masked = (logits <= MASKED).all(0)
    return masked.to(images.device) if masked.any() and not masked.all() else None


def _has_frozen_vectors(layer: nn.Module, known: set[nn.Parameter]) -> bool:
    own = list(layer.parameters(recurse=False))
    if not own or isinstance(layer, Part | torch.jit.ScriptModule) or list(layer.children()):
        return False
    return all(p.squeeze().dim() == 1 and not p.requires_grad and p not in known for p in own)


def _normalises(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> bool:
    """Whether the size of its input makes no difference."""
    if not (len(inputs) == 1 and isinstance(output, Tensor) and isinstance(inputs[0], Tensor)):
        return False
    if not inputs[0].is_floating_point():
        return False
    change = (layer.forward(inputs[0] * 4) - output).float().norm()
    return bool(change < 0.1 * output.float().std() * output.numel() ** 0.5)


def _are_chances(outputs: Tensor) -> bool:
    if not (outputs.min() >= 0 and outputs.max() <= 1 and outputs.frac().any()):
        return False
    return outputs.numel() >= _ENOUGH or bool((outputs.sum(1) - 1).abs().max() < 0.02)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
