"""Models from torchvision and timm, each with the input that its library states."""

from pathlib import Path

import timm
from torch import nn
from torchvision import models

from cuplot_plugin._errors import InputError, first_line, unknown
from cuplot_plugin.models._checkpoint import load_weights, read_weights
from cuplot_plugin.models._preprocess import InputFormat

_HUB = "hf-hub:"


def torchvision_names() -> list[str]:
    return list(models.list_models(module=models))


def timm_names() -> list[str]:
    return list(timm.list_models())


def is_timm(arch: str) -> bool:
    return arch.startswith((_HUB, "timm/")) or bool(timm.is_model(arch))


def from_torchvision(
    arch: str, weights_name: str, checkpoint: Path | None, classes: int
) -> tuple[nn.Module, InputFormat]:
    published = models.get_model_weights(arch).__members__
    if weights_name not in published:
        raise unknown(f"MODEL.WEIGHTS of {arch}", weights_name, published)
    weights = published[weights_name]
    transform = weights.transforms()
    if checkpoint is not None:
        model = models.get_model(arch, num_classes=classes)
        load_weights(model, read_weights(checkpoint), checkpoint)
        return model, InputFormat(getattr(model, "image_size", 0), transform.mean, transform.std)
    _check_classes(arch, len(weights.meta["categories"]), classes)
    try:
        model = models.get_model(arch, weights=weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not get {weights.url} ({first_line(error)}). Fetch it on another machine, and "
            "name it in MODEL.CKPT_PATH."
        ) from error
    return model, InputFormat(transform.crop_size[0], transform.mean, transform.std)


def from_timm(arch: str, checkpoint: Path | None, classes: int) -> tuple[nn.Module, InputFormat]:
    name = arch.removeprefix("timm/")
    try:
        if checkpoint is not None:
            model = timm.create_model(name, num_classes=classes)
        else:
            if not name.startswith(_HUB):
                _check_classes(arch, timm.get_pretrained_cfg(name).num_classes, classes)
            model = timm.create_model(name, pretrained=True)
    except InputError:
        raise
    except Exception as error:  # from timm, the hub's client or its transport
        raise InputError(
            f"timm could not build {arch} ({first_line(error)}). Check the name and the network, "
            "or name a local file in MODEL.CKPT_PATH."
        ) from error
    if checkpoint is not None:
        load_weights(model, read_weights(checkpoint), checkpoint)
    stated = model.pretrained_cfg
    resize = checkpoint is None or stated.get("fixed_input_size", False)
    return model, InputFormat(stated["input_size"][-1] * resize, stated["mean"], stated["std"])


def _check_classes(arch: str, published: int, wanted: int) -> None:
    if published != wanted:
        raise InputError(
            f"The published weights of {arch} have {published} classes, not {wanted}. Give "
            "weights for this data set in MODEL.CKPT_PATH."
        )
