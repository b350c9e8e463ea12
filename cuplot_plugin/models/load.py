"""From a model's name to a network that takes RGB in [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.modules import unwrapped
from cuplot_plugin.base.user_code import member_of, names_a_file
from cuplot_plugin.models import robustbench, user_file
from cuplot_plugin.models.architectures import ARCHITECTURES, WITH_PRETRAINED_BODY
from cuplot_plugin.models.checkpoint import classes_in, load_weights, read_weights
from cuplot_plugin.models.preprocess import InputFormat, Preprocessed
from cuplot_plugin.storage.tensor_files import read_note

_Loader = Callable[[nn.Module, dict[str, Tensor], Path], None]
_ANY_CLASSES = 997  # a prime, so that no hidden layer has this width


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


def load_model(request: ModelRequest) -> Preprocessed:
    for key, values in (("MODEL.MEAN", request.mean), ("MODEL.STD", request.std)):
        if len(values) not in (0, 1, 3):
            raise InputError(
                f"{key} has {len(values)} values. Give one, or one each for R, G and B."
            )
    if request.checkpoint:
        network, own = _from_checkpoint(request, request.checkpoint)
    else:
        network, own, _ = _built(request)
        if request.start != "published":  # it is about to be trained, on frames of our own
            own = replace(own, framing=None)
    own = replace(own, mean=request.mean or own.mean, std=request.std or own.std)
    if request.side:
        own = replace(own, side=request.side, framing=None)
    network = unwrapped(network)
    if any(parameter.element_size() == 2 for parameter in network.parameters()):
        network.float()  # a run's precision is that of its config
    return Preprocessed(network, own).eval()


def _from_checkpoint(request: ModelRequest, path: Path) -> tuple[nn.Module, InputFormat]:
    network, own, load = _built(replace(request, classes=request.classes or _ANY_CLASSES))
    weights = read_weights(path)
    if not request.classes and not names_a_file(request.arch):
        classes = classes_in(weights, network, _ANY_CLASSES)
        network, own, load = _built(replace(request, classes=classes))
    load(network, weights, path)
    if "input" in (note := read_note(path)):
        own = InputFormat(**note["input"], class_names=note.get("class_names", ()))
    return network, own


def check_name(request: ModelRequest) -> None:
    """Refuse a model that does not exist, without building or downloading one."""
    arch = request.arch
    if names_a_file(arch):
        member_of(arch, "factory")
    elif arch not in ARCHITECTURES:
        _library_of(request)


def _built(request: ModelRequest) -> tuple[nn.Module, InputFormat, _Loader]:
    """The network, its input, and what loads a checkpoint into it."""
    arch, classes = request.arch, request.classes
    start = "random" if request.checkpoint else request.start
    if names_a_file(arch):
        return user_file.build(arch), InputFormat(), load_weights
    if start == "new_head" and arch in WITH_PRETRAINED_BODY:
        return *WITH_PRETRAINED_BODY[arch](classes), load_weights
    if arch in ARCHITECTURES:
        if start != "random":
            raise InputError(
                f"{arch} has no published weights. Name a checkpoint in MODEL.CKPT_PATH, or make "
                "one with `cuplot train`"
                + (" and TRAIN.PRETRAINED false." if start == "new_head" else ".")
            )
        return *ARCHITECTURES[arch](classes), load_weights

    from cuplot_plugin.models import libraries

    if (library := _library_of(request)) == "torchvision":
        weights = request.torchvision_weights
        return *libraries.from_torchvision(arch, weights, start, classes), load_weights
    if library == "timm":
        return *libraries.from_timm(arch, start, classes), load_weights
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
    zoo = robustbench.zoo(request.source_dataset)
    if zoo and arch in zoo:
        return "robustbench"
    known = [
        *(zoo or ()),
        *ARCHITECTURES,
        *libraries.torchvision_names(),
        *libraries.timm_names(),
    ]
    advice = robustbench.INSTALL if zoo is None else "A model of your own is path/file.py:factory."
    what = "MODEL.ARCH" + f" for {request.source_dataset}" * bool(request.source_dataset)
    raise InputError(f"{unknown(what, arch, known)} {advice}")
