"""Turning a model's name into a network that takes RGB images in [0, 1]."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models import VisionTransformer

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.modules import accepts, unwrapped
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.user_code import load_member, names_a_file
from cuplot_plugin.models import (
    architectures,
    clip,
    huggingface,
    robustbench,
    timm_models,
    torchvision_models,
    user_file,
)
from cuplot_plugin.models.checkpoint import count_classes, load_weights
from cuplot_plugin.models.clip_prompts import Prompts
from cuplot_plugin.models.preprocess import InputFormat, Preprocessed
from cuplot_plugin.models.weight_files import StateDict, read_weights
from cuplot_plugin.storage.tensor_files import read_note

_PROBE_CLASSES = 997  # No hidden layer has this prime width, so it marks the head.
_WITH_TRANSFORM_INPUT = ("googlenet", "inception_v3")  # These may normalise their input again.
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelRequest:
    """The model that a config asks for.

    Attributes:
        arch: MODEL.ARCH.
        classes: The number of classes, or 0 for as many as the weights have.
        source_dataset: RobustBench's name for the clean data set.
        checkpoint: The file of weights, if the user names one.
        checkpoint_dir: The folder that downloaded weights are kept in.
        torchvision_weights: MODEL.WEIGHTS, which for CLIP is open_clip's name of the weights.
        side: The input size. Like `mean` and `std`, it overrides the model's own if it is set.
        start: The weights to use without a checkpoint: "published" ones, published ones under a
            "new_head", or "random" ones.
        checkpoint_key: MODEL.CKPT_KEY.
        transform_input: "true" or "false", if the user has set MODEL.TRANSFORM_INPUT.
        prompts: With MODEL.USE_CLIP, the classes and their prompts.
    """

    arch: str
    classes: int
    source_dataset: str
    checkpoint: Path | None
    checkpoint_dir: Path
    torchvision_weights: str
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    start: str = "published"
    checkpoint_key: str = ""
    transform_input: str = ""
    prompts: Prompts | None = None


def load_model(request: ModelRequest) -> Preprocessed:
    """Build the requested model with its weights and its preprocessing, in eval mode."""
    for key, values in (("MODEL.MEAN", request.mean), ("MODEL.STD", request.std)):
        if len(values) not in (0, 1, 3):
            raise InputError(
                f"{key} has {len(values)} values. Give one, or one each for R, G and B."
            )
    if request.prompts:
        return _load_clip(request, request.prompts)
    note, weights = {}, {}
    if request.checkpoint:
        note = read_note(request.checkpoint)  # Only `cuplot train` writes one.
        check_name(request)
        weights = read_weights(request.checkpoint, request.checkpoint_key)
        if not request.classes and not names_a_file(request.arch):
            probe = _build(replace(request, classes=_PROBE_CLASSES))[0]
            request = replace(request, classes=count_classes(weights, probe, _PROBE_CLASSES))

    trained_input = note.get("input", {})
    side = request.side or trained_input.get("side", 0)
    network, input_format = _build_and_load(request, weights, side)
    if request.arch in _WITH_TRANSFORM_INPUT:
        network.transform_input = _transform_input(request, note)  # type: ignore[assignment]
    network = unwrapped(network)
    if any(parameter.element_size() == 2 for parameter in network.parameters()):
        network.float()  # The config decides a run's precision, and not the checkpoint.

    # A library's resize and crop do not apply to weights that we have trained, or will train.
    if trained_input:
        class_names = note.get("class_names", ())
        input_format = replace(input_format, **trained_input, framing=None, class_names=class_names)
    elif not request.checkpoint and request.start != "published":
        input_format = replace(input_format, framing=None)
    if request.side:
        input_format = replace(input_format, side=request.side, framing=None)
    return _with_preprocessing(network, input_format, request)


def _load_clip(request: ModelRequest, prompts: Prompts) -> Preprocessed:
    if request.start != "published":
        raise InputError("A zero-shot CLIP cannot be trained here. Set MODEL.USE_CLIP false.")
    check_name(request)
    prompts.check(request.classes)
    path = request.checkpoint
    weights = read_weights(path, request.checkpoint_key) if path else {}
    model = clip.create(request.arch, request.torchvision_weights, request.side, path, weights)
    built = clip.zero_shot(model, request.arch, prompts, request.checkpoint_dir / "clip")
    return _with_preprocessing(*built, request)


def _with_preprocessing(
    network: nn.Module, input_format: InputFormat, request: ModelRequest
) -> Preprocessed:
    mean, std = request.mean or input_format.mean, request.std or input_format.std
    return Preprocessed(network, replace(input_format, mean=mean, std=std)).eval()


def check_name(request: ModelRequest) -> None:
    """Refuse a model that does not exist, without building or downloading one."""
    if request.prompts:
        clip.check_name(request.arch, request.torchvision_weights, bool(request.checkpoint))
    elif _source_of(request) == "file":
        load_member(request.arch, "factory")


def _build_and_load(
    request: ModelRequest, weights: StateDict, side: int
) -> tuple[nn.Module, InputFormat]:
    """Build the network as its library does, or for `side` if a transformer needs that."""
    network, input_format, load = _build(request)
    can_rebuild = side not in (0, input_format.side) and _has_fixed_size(request, network)
    try:
        if request.checkpoint:
            load(network, weights, request.checkpoint)
        if not can_rebuild or _accepts_side(network, side):
            return network, input_format
    except InputError:  # The position embeddings may be those of `side`.
        if not can_rebuild:
            raise
    network, input_format, load = _build(request, image_size=side)
    if request.checkpoint:
        load(network, weights, request.checkpoint)
    return network, input_format


def _has_fixed_size(request: ModelRequest, network: nn.Module) -> bool:
    """Return whether the network is a library's transformer, which is built for one image size."""
    if _source_of(request) in ("file", "built-in"):
        return False
    timm_config = getattr(network, "pretrained_cfg", {})
    return isinstance(network, VisionTransformer) or bool(timm_config.get("fixed_input_size"))


def _accepts_side(network: nn.Module, side: int) -> bool:
    try:
        return accepts(network.eval(), torch.zeros(1, 3, side, side))
    except (AssertionError, ValueError):
        return False


def _transform_input(request: ModelRequest, note: dict[str, Any]) -> bool:
    """Return torchvision's `transform_input` argument, which a state dict does not record."""
    stated = request.transform_input or note.get("settings", {}).get("MODEL.TRANSFORM_INPUT")
    if request.checkpoint and not (stated or note):
        _logger.warning(
            f"{request.checkpoint} does not say whether it was trained with transform_input. It is "
            "on, as for a model that began from torchvision's weights. If yours began from none, "
            "set MODEL.TRANSFORM_INPUT false; and otherwise true."
        )
    return stated != "false"


def _build(
    request: ModelRequest, image_size: int = 0
) -> tuple[nn.Module, InputFormat, Callable[[nn.Module, StateDict, Path], None]]:
    """Return the network, its input format, and the function that loads a checkpoint into it."""
    arch, classes, dataset = request.arch, request.classes, request.source_dataset
    start = "random" if request.checkpoint else request.start
    match _source_of(request):
        case "file":
            return user_file.build(arch), InputFormat(), load_weights
        case "built-in":
            return *architectures.build(arch, start, classes, request.checkpoint_dir), load_weights
        case "torchvision":
            weights_name = request.torchvision_weights
            built = torchvision_models.build(arch, weights_name, start, classes, image_size)
            return *built, torchvision_models.load
        case "timm":
            return *timm_models.build(arch, start, classes, image_size), load_weights
        case "transformers":
            needs_processor = not (request.mean and request.std)
            return *huggingface.build(arch, start, classes, needs_processor), huggingface.load
    entry = robustbench.BUILT_IN.get((dataset, arch)) or (robustbench.zoo(dataset) or {})[arch]
    path = request.checkpoint_dir / dataset / "corruptions" / f"{arch}.pt"
    network = robustbench.build(entry, None if start == "random" else path)
    return network, InputFormat(), robustbench.load


def _source_of(request: ModelRequest) -> str:
    """Return where the architecture comes from, or raise an error if its name is unknown.

    The libraries are tried in the host benchmark's order, so `resnet50` is torchvision's.
    """
    arch, dataset = request.arch, request.source_dataset
    if names_a_file(arch):
        return "file"
    if arch in architectures.ARCHITECTURES:
        return "built-in"
    if (dataset, arch) in robustbench.BUILT_IN:
        return "robustbench"
    if arch in torchvision_models.names():
        torchvision_models.find_weights(arch, request.torchvision_weights)
        return "torchvision"
    if timm_models.is_timm_name(arch):
        timm_models.check_name(arch)
        return "timm"
    is_path = "/" in arch  # No name in RobustBench has a slash, and it takes seconds to import.
    zoo = {} if is_path else robustbench.zoo(dataset)
    if zoo and arch in zoo:
        return "robustbench"
    if arch.startswith(huggingface.PREFIX) or huggingface.is_saved_model(arch):
        huggingface.check_installed(arch)
        return "transformers"
    if is_path or user_path(arch).is_dir():
        raise InputError(
            f"Unknown MODEL.ARCH {arch!r}. A model of transformers is hf/owner/name, or a folder "
            "with a config.json; one of timm's is timm/name; and yours is path/file.py:factory."
        )
    if re.match(r"ViT-|RN\d", arch):
        raise InputError(f"MODEL.ARCH {arch} is a name of open_clip's. Set MODEL.USE_CLIP true.")
    known = [name for source, name in robustbench.BUILT_IN if source == dataset]
    known += [*(zoo or ()), *architectures.ARCHITECTURES]
    known += [*torchvision_models.names(), *timm_models.names()]
    what = f"MODEL.ARCH for {dataset}" if dataset else "MODEL.ARCH"
    advice = robustbench.INSTALL if zoo is None else "A model of your own is path/file.py:factory."
    raise InputError(f"{unknown(what, arch, known)} {timm_models.upgrade_advice()} {advice}")
