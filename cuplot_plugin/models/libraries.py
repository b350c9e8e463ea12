"""Models from torchvision and timm, each with the input that its library states."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.models.checkpoint import check_classes, load_weights
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.preprocess import InputFormat

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from an older timm
    import timm
    import timm.data

_HUB = "hf-hub:"
_AS_PUBLISHED = {  # torchvision builds these two otherwise when it is not asked for their weights
    "inception_v3": {"transform_input": True, "init_weights": False},
    "googlenet": {"transform_input": True, "init_weights": False, "aux_logits": False},
}


def torchvision_names() -> list[str]:
    return list(models.list_models(module=models))


def timm_names() -> list[str]:
    return list(timm.list_models())


def is_timm(arch: str) -> bool:
    return arch.startswith((_HUB, "timm/")) or bool(timm.is_model(arch))


def torchvision_weights(arch: str, name: str) -> models.WeightsEnum:
    published = models.get_model_weights(arch).__members__
    if name not in published:
        raise unknown(f"MODEL.WEIGHTS of {arch}", name, published)
    return published[name]


def check_timm_name(arch: str) -> None:
    """Only the hub knows its own names."""
    name = arch.removeprefix("timm/")
    if name.startswith(_HUB):
        return
    if not timm.is_model(name):
        raise unknown("timm model", name, timm_names())
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        refusal = unknown("weights", name, timm.list_pretrained(f"{name.partition('.')[0]}.*"))
        raise InputError(f"timm could not build {arch}. {refusal}") from error


def from_torchvision(
    arch: str, weights_name: str, start: str, classes: int, built_for: int = 0
) -> tuple[nn.Module, InputFormat]:
    weights = torchvision_weights(arch, weights_name)
    transform = weights.transforms()
    side, resize = transform.crop_size[0], transform.resize_size[0]
    stated = (
        transform.mean,
        transform.std,
        Framing(side, resize, False, transform.interpolation.value),
    )
    if start == "published":
        check_classes(arch, len(weights.meta["categories"]), classes)
        return _downloaded(arch, weights), InputFormat(side, *stated, weights.meta["categories"])
    arguments: dict[str, Any] = _AS_PUBLISHED.get(arch, {})
    if built_for:
        arguments = {"image_size": built_for}
    try:
        model = models.get_model(arch, num_classes=classes, **arguments)
    except AssertionError as error:
        raise InputError(
            f"{arch} cannot be built for {built_for} px ({error}). Change MODEL.INPUT_SIZE."
        ) from error
    if start == "new_head":
        own, body = model.state_dict(), _downloaded(arch, weights).state_dict()
        if built_for:
            body = interpolate_embeddings(built_for, model.patch_size, body)
        own.update({k: v for k, v in body.items() if k in own and v.shape == own[k].shape})
        model.load_state_dict(own)
    return model, InputFormat(getattr(model, "image_size", 0), *stated)


def load_torchvision(model: nn.Module, weights: dict[str, Tensor], origin: Path) -> None:
    """Inception's auxiliary head predicts nothing, so trainers drop it, or leave its classes."""
    if isinstance(model, models.Inception3):
        stored = [t.shape for name, t in weights.items() if name.endswith("AuxLogits.fc.bias")]
        if stored != [model.fc.bias.shape]:
            model.aux_logits, model.AuxLogits = False, None
    load_weights(model, weights, origin)


def is_built_for_one_size(model: nn.Module) -> bool:
    stated = getattr(model, "pretrained_cfg", {})
    return isinstance(model, models.VisionTransformer) or bool(stated.get("fixed_input_size"))


def from_timm(
    arch: str, start: str, classes: int, built_for: int = 0
) -> tuple[nn.Module, InputFormat]:
    name, published = arch.removeprefix("timm/"), start == "published"
    if published and not name.startswith(_HUB) and (known := timm.get_pretrained_cfg(name)):
        check_classes(arch, known.num_classes, classes)
    head = {} if published else {"num_classes": classes}
    size = {"img_size": built_for} if built_for else {}
    model = timm_model(name, start != "random", **head, **size)
    stated = model.pretrained_cfg
    side = stated["input_size"][-1] * (published or stated.get("fixed_input_size", False))
    names = _timm_class_names(model) if published else []
    return model, InputFormat(side, stated["mean"], stated["std"], Framing.of_timm(stated), names)


def timm_model(name: str, pretrained: bool, **arguments: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:  # from timm, the hub's client or its transport
        raise InputError(
            f"timm could not build {name} ({first_line(error)}). Check the name and the network, "
            "or name a local file in MODEL.CKPT_PATH."
        ) from error


def _timm_class_names(model: Any) -> list[str]:
    if names := model.pretrained_cfg.get("label_names"):
        return list(names)
    subset = timm.data.infer_imagenet_subset(model)
    descriptions = timm.data.ImageNetInfo(subset).label_descriptions() if subset else []
    return [description.partition(",")[0] for description in descriptions]


def _downloaded(arch: str, weights: models.WeightsEnum) -> nn.Module:
    try:
        return models.get_model(arch, weights=weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not get {weights.url} ({first_line(error)}). Fetch it on another machine, and "
            f"put it in {torch.hub.get_dir()}/checkpoints."
        ) from error
