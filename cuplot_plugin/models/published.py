"""The tensor names of published and older checkpoints, as today's libraries have them."""

import re
import sys
from contextlib import suppress

from torch import Tensor, nn

_EARLIER_NAMES = {  # in torchvision's own files of DenseNet and ViT
    r"(denselayer\d+\.(?:norm|conv))\.([12]\.)": r"\1\2",
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
}


def in_todays_name(name: str) -> str:
    for earlier, now in _EARLIER_NAMES.items():
        name = re.sub(earlier, now, name)
    return name


def as_timm_converts(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """A family in timm has a function for its authors' files, and those of earlier releases."""
    family = type(model).__module__
    convert = getattr(sys.modules.get(family), "checkpoint_filter_fn", None)
    if convert and family.startswith("timm."):
        with suppress(Exception):  # of a file that is not the family's, whose faults we then list
            return dict(convert(dict(weights), model))
    return weights


def in_torchvision_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Of TSD's and TTT++'s ResNets. Any other checkpoint comes back as it is."""
    if "featurizer.conv1.weight" in weights:  # TSD, whose `network` repeats the other two
        return {
            name.removeprefix("featurizer.").removeprefix("classifier."): tensor
            for name, tensor in weights.items()
            if not name.startswith("network.")
        }
    if "encoder.conv1.weight" in weights:  # TTT++, whose `head` is the contrastive projector
        return {
            name.removeprefix("encoder.").replace(".shortcut.", ".downsample."): tensor
            for name, tensor in weights.items()
            if not name.startswith("head.")
        }
    return weights
