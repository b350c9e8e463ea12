"""From a model's name to a network that takes RGB in [0, 1]."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.modules import accepts, unwrapped
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.user_code import member_of, names_a_file
from cuplot_plugin.models import architectures, huggingface, robustbench, user_file
from cuplot_plugin.models.architectures import ARCHITECTURES
from cuplot_plugin.models.checkpoint import classes_in, load_weights, read_weights
from cuplot_plugin.models.preprocess import InputFormat, Preprocessed
from cuplot_plugin.storage.tensor_files import read_note

_Loader = Callable[[nn.Module, dict[str, Tensor], Path], None]
_ANY_CLASSES = 997  # a prime, so that no hidden layer has this width
_TRANSFORMING = ("googlenet", "inception_v3")  # which may normalise their input a second time
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelRequest:
    arch: str
    classes: int  # 0: as many as the weights have
    source_dataset: str  # as RobustBench names it
    checkpoint: Path | None
    checkpoint_dir: Path
    torchvision_weights: str
    side: int  # this and the next two override the model's own, if they are set
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Without a checkpoint: the "published" weights, those under a "new_head", or "random" ones.
    start: str = "published"
    checkpoint_key: str = ""
    transform_input: str = ""  # "true" or "false", if the user has said


def load_model(request: ModelRequest) -> Preprocessed:
    for key, values in (("MODEL.MEAN", request.mean), ("MODEL.STD", request.std)):
        if len(values) not in (0, 1, 3):
            raise InputError(
                f"{key} has {len(values)} values. Give one, or one each for R, G and B."
            )
    note = read_note(request.checkpoint) if request.checkpoint else {}
    weights = None
    if request.checkpoint:
        check_name(request)
        weights = read_weights(request.checkpoint, request.checkpoint_key)
    network, own = _at_side(request, weights, request.side or note.get("input", {}).get("side", 0))
    if "input" in note:
        own = replace(own, **note["input"], framing=None, class_names=note.get("class_names", ()))
    elif not request.checkpoint and request.start != "published":
        own = replace(own, framing=None)  # it is about to be trained, on frames of our own
    if request.arch in _TRANSFORMING:
        network.transform_input = _transforms_input(request, note)  # type: ignore[assignment]
    own = replace(own, mean=request.mean or own.mean, std=request.std or own.std)
    if request.side:
        own = replace(own, side=request.side, framing=None)
    network = unwrapped(network)
    if any(parameter.element_size() == 2 for parameter in network.parameters()):
        network.float()  # a run's precision is that of its config
    return Preprocessed(network, own).eval()


def _at_side(
    request: ModelRequest, weights: dict[str, Tensor] | None, side: int
) -> tuple[nn.Module, InputFormat]:
    """As its library builds it, if that serves. A transformer may have to be built for `side`."""
    if request.checkpoint:
        request = replace(request, classes=request.classes or _classes_of(request, weights or {}))
    network, own, load = _built(request)
    can_be_rebuilt = side not in (0, own.side) and _is_built_for_one_size(request, network)
    try:
        if request.checkpoint and weights:
            load(network, weights, request.checkpoint)
        if not can_be_rebuilt or _takes(network, side):
            return network, own
    except InputError:
        if not can_be_rebuilt:
            raise
    network, own, load = _built(request, built_for=side)
    if request.checkpoint and weights:
        load(network, weights, request.checkpoint)
    return network, own


def _classes_of(request: ModelRequest, weights: dict[str, Tensor]) -> int:
    if names_a_file(request.arch):  # whose factory decides
        return 0
    return classes_in(weights, _built(replace(request, classes=_ANY_CLASSES))[0], _ANY_CLASSES)


def _is_built_for_one_size(request: ModelRequest, network: nn.Module) -> bool:
    if names_a_file(request.arch) or request.arch in ARCHITECTURES:
        return False
    from cuplot_plugin.models import libraries

    return libraries.is_built_for_one_size(network)


def _takes(network: nn.Module, side: int) -> bool:
    try:
        return accepts(network.eval(), torch.zeros(1, 3, side, side))
    except (AssertionError, ValueError):
        return False


def _transforms_input(request: ModelRequest, note: dict[str, Any]) -> bool:
    """It is an argument of the model's, so another trainer's file has no trace of it."""
    stated = request.transform_input or note.get("settings", {}).get("MODEL.TRANSFORM_INPUT")
    if request.checkpoint and not (stated or note):
        _logger.warning(
            f"{request.checkpoint} does not say whether it was trained with transform_input. It is "
            "on, as for a model that began from torchvision's weights. If yours began from none, "
            "set MODEL.TRANSFORM_INPUT false; and otherwise true."
        )
    return stated != "false"


def check_name(request: ModelRequest) -> None:
    """Refuse a model that does not exist, without building or downloading one."""
    arch = request.arch
    if names_a_file(arch):
        member_of(arch, "factory")
    elif arch not in ARCHITECTURES:
        _library_of(request)


def _built(request: ModelRequest, built_for: int = 0) -> tuple[nn.Module, InputFormat, _Loader]:
    """The network, its input, and what loads a checkpoint into it."""
    arch, classes = request.arch, request.classes
    start = "random" if request.checkpoint else request.start
    if names_a_file(arch):
        return user_file.build(arch), InputFormat(), load_weights
    if arch in ARCHITECTURES:
        return *architectures.build(arch, start, classes, request.checkpoint_dir), load_weights

    from cuplot_plugin.models import libraries

    if (library := _library_of(request)) == "torchvision":
        weights = request.torchvision_weights
        return *libraries.from_torchvision(
            arch, weights, start, classes, built_for
        ), libraries.load_torchvision
    if library == "timm":
        return *libraries.from_timm(arch, start, classes, built_for), load_weights
    if library == "transformers":
        needs_processor = not (request.mean and request.std)
        return *huggingface.from_huggingface(
            arch, start, classes, needs_processor
        ), huggingface.load
    cached = request.checkpoint_dir / request.source_dataset / "corruptions" / f"{arch}.pt"
    entry = (robustbench.zoo(request.source_dataset) or {})[arch]
    network = robustbench.build(entry, None if start == "random" else cached)
    return network, InputFormat(), robustbench.load


def _library_of(request: ModelRequest) -> str:
    """In the host benchmark's order: `resnet50` is torchvision's, and `timm/resnet50` is timm's."""
    from cuplot_plugin.models import libraries  # seconds to import, so only when needed

    arch = request.arch
    if arch in libraries.torchvision_names():
        libraries.torchvision_weights(arch, request.torchvision_weights)
        return "torchvision"
    if libraries.is_timm(arch):
        libraries.check_timm_name(arch)
        return "timm"
    is_path = "/" in arch  # as no name of RobustBench's is, which takes seconds to import
    zoo = {} if is_path else robustbench.zoo(request.source_dataset)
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
    known = [
        *(zoo or ()),
        *ARCHITECTURES,
        *libraries.torchvision_names(),
        *libraries.timm_names(),
    ]
    advice = robustbench.INSTALL if zoo is None else "A model of your own is path/file.py:factory."
    what = "MODEL.ARCH" + f" for {request.source_dataset}" * bool(request.source_dataset)
    raise InputError(f"{unknown(what, arch, known)} {advice}")
