"""timm's classifiers, each with the input format that its weights state."""

import math
import re
import warnings
from contextlib import suppress
from typing import Any

from torch import nn

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.base.not_classifiers import backbone_error
from cuplot_plugin.models.checkpoint import check_classes
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.labels import names_in_order
from cuplot_plugin.models.preprocess import InputFormat

_HUB = "hf-hub:"
# timm stores the projection of a CLIP's image tower as a head with one of these widths.
_IMAGE_TOWERS = re.compile("clip|pe_core")
_EMBEDDING_WIDTHS = (384, 512, 640, 768, 1024, 1152, 1280)
_UPGRADE = "`pip install --upgrade timm`"


def _timm() -> Any:
    """Import timm on first use, since that takes seconds, and fails if it is older than torch."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            import timm
            import timm.data
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"timm does not import ({first_line(error)}). It may be too old for this torch: run "
            f"{_UPGRADE}."
        ) from error
    return timm


def names() -> list[str]:
    """Return the names of timm's architectures."""
    return list(_timm().list_models())


def is_timm_name(arch: str) -> bool:
    """Return whether `arch` has one of timm's prefixes, or names one of its architectures."""
    return arch.startswith((_HUB, "timm/")) or bool(_timm().is_model(arch))


def upgrade_advice() -> str:
    """Return the sentence that follows a name which the installed timm does not know."""
    return f"timm {_timm().__version__} may be too old to know it: try {_UPGRADE}."


def check_name(arch: str) -> None:
    """Refuse an architecture or a weight tag that timm lacks. Names on the hub are not checked."""
    name, timm = arch.removeprefix("timm/"), _timm()
    if name.startswith(_HUB):
        return
    if not timm.is_model(name):
        raise InputError(f"{unknown('timm model', name, names())} {upgrade_advice()}")
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"{unknown('timm weights', name, known)} {upgrade_advice()}") from error


def build(
    arch: str, start: str, classes: int, image_size: int = 0
) -> tuple[nn.Module, InputFormat]:
    """Build a model with the weights that `start` asks for, and for `image_size` if it is set."""
    name, is_published = arch.removeprefix("timm/"), start == "published"
    arguments = {"img_size": image_size} if image_size else {}
    if not is_published:
        arguments["num_classes"] = classes
    elif config := _registered_config(name):
        is_tower = _IMAGE_TOWERS.search(name) and config.num_classes in _EMBEDDING_WIDTHS
        if is_tower or not config.num_classes:
            raise backbone_error(arch)
        check_classes(arch, config.num_classes, classes)
    model = create_model(name, pretrained=start != "random", **arguments)
    if is_published and not model.num_classes:
        raise backbone_error(arch)

    config = _timm().data.resolve_model_data_config(model)
    framing = _framing(config)
    # Other weights may have been trained at any size.
    has_size = is_published or model.pretrained_cfg.get("fixed_input_size")
    side, oblong = (framing.side, framing.crop) if has_size else (0, None)
    names = _class_names(model) if is_published else []
    return model, InputFormat(side, config["mean"], config["std"], framing, names, oblong=oblong)


def _registered_config(name: str) -> Any:
    """Return what timm knows of published weights without a download, or None."""
    name = name.removeprefix(f"{_HUB}timm/")
    if not name.startswith(_HUB):
        with suppress(RuntimeError):  # The hub may have a tag that this timm lacks.
            return _timm().get_pretrained_cfg(name)
    return None


def _framing(config: dict[str, Any]) -> Framing:
    """Describe `timm.data.create_transform(**config)` in fields that an export can store."""
    (_, height, width), mode = config["input_size"], config["crop_mode"]
    resize_to = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    fill = tuple(round(255 * mean) for mean in config["mean"]) if mode == "border" else ()
    squash, interpolation = mode == "squash", config["interpolation"]
    return Framing.of_size((height, width), resize_to, squash, interpolation, fill=fill)


def create_model(name: str, pretrained: bool, **arguments: Any) -> Any:
    """Call `timm.create_model`, and turn its failures into errors that give a remedy."""
    timm = _timm()
    try:
        return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:  # It may come from timm, the hub's client or its transport.
        raise InputError(
            f"timm could not build {name} ({first_line(error)}). Check the name and the network, "
            f"try {_UPGRADE}, or name a local file in MODEL.CKPT_PATH."
        ) from error


def _class_names(model: Any) -> list[str]:
    if label_names := model.pretrained_cfg.get("label_names"):
        return names_in_order(label_names, model.num_classes)
    data = _timm().data
    subset = data.infer_imagenet_subset(model)
    descriptions = data.ImageNetInfo(subset).label_descriptions() if subset else []
    return [description.partition(",")[0] for description in descriptions]
