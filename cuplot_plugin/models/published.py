"""The tensor names of TSD's and TTT++'s checkpoints, as a torchvision ResNet has them."""

from torch import Tensor


def in_torchvision_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Any other checkpoint comes back as it is."""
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
