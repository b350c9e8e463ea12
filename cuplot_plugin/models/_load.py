"""From a model's name to a network that takes RGB in [0, 1]."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin.models import _robustbench, _user_file
from cuplot_plugin.models._checkpoint import load_weights, read_weights
from cuplot_plugin.models._preprocess import InputFormat, Preprocessed


@dataclass(frozen=True)
class ModelRequest:
    arch: str
    classes: int
    source_dataset: str  # as RobustBench names it
    checkpoint: Path | None
    checkpoint_dir: Path
    torchvision_weights: str
    side: int  # this and the next two override the model's own, if they are set
    mean: Sequence[float]
    std: Sequence[float]


def load_model(request: ModelRequest) -> Preprocessed:
    for key, values in (("MODEL.MEAN", request.mean), ("MODEL.STD", request.std)):
        if len(values) not in (0, 1, 3):
            raise InputError(
                f"{key} has {len(values)} values. Give one, or one each for R, G and B."
            )
    network, own = _network(request)
    expected = InputFormat(
        request.side or own.side, request.mean or own.mean, request.std or own.std
    )
    return Preprocessed(network, expected).eval()


def _network(request: ModelRequest) -> tuple[nn.Module, InputFormat]:
    arch, checkpoint = request.arch, request.checkpoint
    if _user_file.names_a_file(arch):
        network = _user_file.build(arch)
        if checkpoint is not None:
            load_weights(network, read_weights(checkpoint), checkpoint)
        return network, InputFormat()

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from an older timm
        from cuplot_plugin.models import _libraries  # seconds to import, so only when needed

    # In the host benchmark's order: `resnet50` is torchvision's, and `timm/resnet50` is timm's.
    if arch in _libraries.torchvision_names():
        weights = request.torchvision_weights
        return _libraries.from_torchvision(arch, weights, checkpoint, request.classes)
    if _libraries.is_timm(arch):
        return _libraries.from_timm(arch, checkpoint, request.classes)
    zoo = _robustbench.zoo(request.source_dataset)
    if zoo and arch in zoo:
        cached = request.checkpoint_dir / request.source_dataset / "corruptions" / f"{arch}.pt"
        return _robustbench.build(zoo[arch], cached, checkpoint), InputFormat()
    known = [*(zoo or ()), *_libraries.torchvision_names(), *_libraries.timm_names()]
    advice = _robustbench.INSTALL if zoo is None else "A model of your own is path/file.py:factory."
    raise InputError(f"{unknown(f'MODEL.ARCH for {request.source_dataset}', arch, known)} {advice}")
