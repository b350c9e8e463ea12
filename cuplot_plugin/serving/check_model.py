"""Reporting traits of a model that would otherwise spoil adaptation in silence."""

import re
import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import compute_logits, norm_parameters, trial_pass
from cuplot_plugin.base.not_classifiers import refuse_other_outputs
from cuplot_plugin.blocks.input_filter import InputFilter, parameters_without_filter
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.gradients.survey import survey

_MANY_OUTPUTS = 32  # So many logits would hardly all lie in [0, 1].
# A library's names can be trusted. Behaviour would not show a layer with stored statistics, nor
# one that normalises only a branch, as ConvNeXt V2's does.
_LIBRARIES = ("timm.", "transformers.", "torchvision.", "open_clip.")
_NORM_NAME = re.compile(r"Norm(?!al)|GRN|^Affine$")


def check_model(method: Adapter, batch: FiniteBatch) -> None:
    """Try the method's model on a first batch, and warn of what that shows."""
    model, images = method.model, batch.images
    with method.running_on(batch):  # This also surveys the model.
        refuse_other_outputs(model, images)
        logits, unknown_norms = _find_unknown_norm_layers(model, images, _adapts_norms(method))
    if unknown_norms:
        _warn(
            f"{len(unknown_norms)} layers such as {type(unknown_norms[0]).__name__} normalise, "
            "but are of no class of torch's, and so do not learn. Make that a subclass of "
            "nn.LayerNorm, nn.GroupNorm or nn.RMSNorm, or use a method that adapts all layers, "
            "such as cuplot."
        )
    frozen = [layer for layer in model.modules() if "FrozenBatchNorm" in type(layer).__name__]
    if frozen and traits_of(type(method)).learns:
        _warn(
            f"{len(frozen)} layers such as {type(frozen[0]).__name__} have fixed statistics and "
            "scales, which no method adapts. Build the model with nn.BatchNorm2d instead."
        )
    if _look_like_probabilities(logits):
        _warn(
            "The model's outputs look like probabilities, and are taken for logits: confidences "
            "and entropies will be wrong. Remove its last softmax or sigmoid, or take their log."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return
    in_network = set(parameters_without_filter(model))  # A filter decides itself when it learns.
    names = [
        name
        for name in survey(model, images).without_gradient
        if model.get_parameter(name) in in_network
    ]
    if names:
        _warn(
            f"{len(names)} parameters such as {names[0]} should learn, and get no gradient. Unless "
            "the logits do not need them, take them out of no_grad, detach or a cache."
        )


def _adapts_norms(method: Adapter) -> bool:
    """Return whether the method trains normalisation layers, or would if it knew of any."""
    if known := norm_parameters(method.model):
        return any(parameter.requires_grad for parameter in known)
    trains_model = any(parameter.requires_grad for parameter in method.model.parameters())
    return trains_model or traits_of(type(method)).restores


@torch.no_grad()
def _find_unknown_norm_layers(
    model: nn.Module, images: Tensor, wanted: bool
) -> tuple[Tensor, list[nn.Module]]:
    """Return the logits, and the frozen layers that normalise if those are `wanted`."""
    known, found = set(norm_parameters(model)), list[nn.Module]()

    def inspect(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if layer not in found and (
            _is_named_as_norm(layer) or _is_scale_invariant(layer, inputs, output)
        ):
            found.append(layer)

    with ExitStack() as hooks, trial_pass(model, images):
        if wanted:
            for layer in model.modules():
                if _has_only_frozen_vectors(layer, known):
                    hooks.enter_context(layer.register_forward_hook(inspect))
        return compute_logits(model, images).float().cpu(), found


def _has_only_frozen_vectors(layer: nn.Module, known: set[nn.Parameter]) -> bool:
    own = list(layer.parameters(recurse=False))
    if not own or isinstance(layer, InputFilter | torch.jit.ScriptModule):
        return False
    if len(own) < len([*layer.parameters()]):  # Its only children may be an activation or dropout.
        return False
    return all(p.squeeze().dim() == 1 and not p.requires_grad and p not in known for p in own)


def _is_named_as_norm(layer: nn.Module) -> bool:
    kinds = [kind for kind in type(layer).__mro__ if kind.__module__.startswith(_LIBRARIES)]
    return any(_NORM_NAME.search(kind.__name__) for kind in kinds)


def _is_scale_invariant(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> bool:
    if not (len(inputs) == 1 and isinstance(output, Tensor) and isinstance(inputs[0], Tensor)):
        return False
    if not inputs[0].is_floating_point():
        return False
    change = (layer.forward(inputs[0] * 4) - output).float().norm()
    return bool(change < 0.1 * output.float().std() * output.numel() ** 0.5)


def _look_like_probabilities(outputs: Tensor) -> bool:
    if not (outputs.min() >= 0 and outputs.max() <= 1 and outputs.frac().any()):
        return False
    return outputs.numel() >= _MANY_OUTPUTS or bool((outputs.sum(1) - 1).abs().max() < 0.02)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
