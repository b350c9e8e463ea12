"""Translating a checkpoint's tensor names into those of the model that it is loaded into."""

import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress

from torch import Tensor, nn

_WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile add these to names.
# These are the auxiliary heads of Inception and GoogLeNet, and the counter of AveragedModel.
_TRAINING_ONLY = re.compile(r"(aux1|aux2|AuxLogits)\.|n_averaged$")
# A trainer such as a LightningModule stores its losses' weights and its metrics beside the model.
_LOSS_OR_METRIC = re.compile(
    r"(^|_)(criterion|criteria|loss|losses|metrics?|acc|accuracy|f1|auroc|class_weights?|pos_weight)"
    r"(\d*$|_)"
)
# torchvision has renamed these layers since it published its DenseNet and ViT weights.
_TORCHVISION_RENAMES = {
    r"(denselayer\d+\.(?:norm|conv))\.([12]\.)": r"\1\2",
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
}


def strip_wrappers(name: str) -> str:
    """Return a tensor's name without the parts that wrapper modules add."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def without_trainer(
    weights: Mapping[str, Tensor], model_names: Collection[str]
) -> dict[str, Tensor]:
    """Take the model out of the state of a trainer that held it, as `self.model` for example.

    Only losses and metrics are dropped. Any other tensor beside the model may change its answers.
    """
    own_parts = {name.partition(".")[0] for name in model_names}
    stored = {}
    for name, tensor in weights.items():
        part = strip_wrappers(name).partition(".")[0]
        if part in own_parts or not (_LOSS_OR_METRIC.search(part) or part == "n_averaged"):
            stored[strip_wrappers(name)] = tensor
    holders = {name.partition(".")[0] for name in stored}
    if len(holders) != 1 or not stored.keys().isdisjoint(model_names):
        return stored
    inner = {name.partition(".")[2]: tensor for name, tensor in stored.items()}
    # TTT++'s `encoder` is no trainer's, and `_from_tsd_or_ttt` needs that name.
    is_ttt = holders == {"encoder"} and not inner.keys() <= set(model_names)
    is_model = holders == {"model"} or not inner.keys().isdisjoint(model_names)
    return inner if is_model and not is_ttt else stored


def match_names(
    weights: Mapping[str, Tensor], model_names: Collection[str], model: nn.Module
) -> dict[str, Tensor]:
    """Return the weights under the model's names, without those that the model does not need."""
    stored = without_trainer(weights, model_names)
    if "conv1.weight" in model_names:
        stored = _from_tsd_or_ttt(stored)

    # A library's earlier releases may have stored buffers that the model now computes.
    buffers = {name for name, _ in model.named_buffers()}
    matched = {}
    for name, tensor in stored.items():
        if name in model_names:
            matched[name] = tensor
        elif name not in buffers and not _TRAINING_ONLY.match(name):
            matched[_current_torchvision_name(name)] = tensor
    if matched.keys() <= set(model_names):
        return matched

    converted = _converted_by_timm(matched, model)
    return converted if converted and converted.keys() <= set(model_names) else matched


def _current_torchvision_name(name: str) -> str:
    for pattern, replacement in _TORCHVISION_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _converted_by_timm(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Apply the function with which a timm family converts its authors' and older checkpoints."""
    family = type(model).__module__
    convert = getattr(sys.modules.get(family), "checkpoint_filter_fn", None)
    if convert and family.startswith("timm."):
        # A file of another family may raise anything. The caller then lists its mismatches.
        with suppress(Exception):
            return dict(convert(dict(weights), model))
    return weights


def _from_tsd_or_ttt(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give the ResNets of TSD and TTT++ torchvision's names, and leave other weights alone."""
    if "featurizer.conv1.weight" in weights:  # TSD's `network` repeats its other two parts.
        return {
            name.removeprefix("featurizer.").removeprefix("classifier."): tensor
            for name, tensor in weights.items()
            if not name.startswith("network.")
        }
    if "encoder.conv1.weight" in weights:  # TTT++'s `head` is the contrastive projector.
        return {
            name.removeprefix("encoder.").replace(".shortcut.", ".downsample."): tensor
            for name, tensor in weights.items()
            if not name.startswith("head.")
        }
    return weights
