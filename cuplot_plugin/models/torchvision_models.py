"""torchvision's classifiers, each with the input format that its weights state."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.models.checkpoint import check_classes, load_weights
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.weight_files import StateDict

# torchvision sets these arguments itself only when it is asked for the published weights.
_PUBLISHED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "inception_v3": {"transform_input": True, "init_weights": False},
    "googlenet": {"transform_input": True, "init_weights": False, "aux_logits": False},
}


def names() -> list[str]:
    """Return the names of torchvision's classifiers."""
    return list(models.list_models(module=models))


def find_weights(arch: str, name: str) -> models.WeightsEnum:
    """Return the published weights that MODEL.WEIGHTS names, without downloading them."""
    published = models.get_model_weights(arch).__members__
    if name not in published:
        raise unknown(f"MODEL.WEIGHTS of {arch}", name, published)
    return published[name]


def build(
    arch: str, weights_name: str, start: str, classes: int, image_size: int = 0
) -> tuple[nn.Module, InputFormat]:
    """Build a model with the weights that `start` asks for. Only a ViT takes `image_size`."""
    weights = find_weights(arch, weights_name)
    transform = weights.transforms()
    mean, std, side = transform.mean, transform.std, transform.crop_size[0]
    framing = Framing(side, transform.resize_size[0], False, transform.interpolation.value)
    if start == "published":
        class_names = weights.meta["categories"]
        check_classes(arch, len(class_names), classes)
        return _pretrained(arch, weights), InputFormat(side, mean, std, framing, class_names)

    arguments = {"image_size": image_size} if image_size else _PUBLISHED_ARGUMENTS.get(arch, {})
    try:
        model = models.get_model(arch, num_classes=classes, **arguments)
    except AssertionError as error:
        raise InputError(
            f"{arch} cannot be built for {image_size} px ({error}). Change MODEL.INPUT_SIZE."
        ) from error
    if start == "new_head":
        state, pretrained = model.state_dict(), _pretrained(arch, weights).state_dict()
        if image_size:
            pretrained = interpolate_embeddings(image_size, model.patch_size, pretrained)
        for name, tensor in pretrained.items():
            if name in state and tensor.shape == state[name].shape:
                state[name] = tensor
        model.load_state_dict(state)
    return model, InputFormat(getattr(model, "image_size", 0), mean, std, framing)


def load(model: nn.Module, weights: StateDict, origin: Path) -> None:
    """Load a checkpoint, dropping Inception's auxiliary head if the file's does not fit."""
    if isinstance(model, models.Inception3):
        # That head is unused at test time, so trainers delete it, or leave it 1,000 classes.
        shapes = [
            bias.shape for name, bias in weights.items() if name.endswith("AuxLogits.fc.bias")
        ]
        if shapes != [model.fc.bias.shape]:
            model.aux_logits, model.AuxLogits = False, None
    load_weights(model, weights, origin)


def _pretrained(arch: str, weights: models.WeightsEnum) -> nn.Module:
    try:
        return models.get_model(arch, weights=weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not get {weights.url} ({first_line(error)}). Fetch it on another machine, and "
            f"put it in {torch.hub.get_dir()}/checkpoints."
        ) from error
