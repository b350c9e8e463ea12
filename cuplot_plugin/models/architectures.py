"""The architectures that are known by name and come from no library."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.checkpoint import check_classes, load_weights
from cuplot_plugin.models.cifar_nets import densenet100, resnet20
from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.test_beds import small_resnet, small_vit
from cuplot_plugin.models.weight_files import read_weights

# TTT++ normalises its input like this. The keys are the numbers of classes.
_CIFAR_INPUT = {
    10: InputFormat(0, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    100: InputFormat(0, (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}


def cifar_resnet50(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build TTT++'s ResNet-50, whose stem keeps the resolution."""
    from torchvision.models import resnet50

    model = resnet50(num_classes=classes)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out", nonlinearity="relu")
    return model, _CIFAR_INPUT.get(classes, _CIFAR_INPUT[10])


def yearbook_cnn(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build the network that Wild-Time uses for Yearbook."""
    layers: list[nn.Module] = []
    for inputs in (3, 32, 32, 32):
        layers += [nn.Conv2d(inputs, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)]
    return _with_head(layers, 32, classes), InputFormat()


def digits_cnn(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build the demo's network, which has 24,000 parameters."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return _with_head(layers, 64, classes), InputFormat()


def _with_head(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


@dataclass(frozen=True)
class PublishedWeights:
    """A checkpoint that other people trained, at an address that is pinned to one commit."""

    url: str
    sha256: str
    classes: int
    head: str  # This is the name of the classifier layer.


ARCHITECTURES: dict[str, Callable[[int], tuple[nn.Module, InputFormat]]] = {
    "cifar_resnet50": cifar_resnet50,
    "densenet100": densenet100,
    "digits_cnn": digits_cnn,
    "resnet20": resnet20,
    "small_resnet": small_resnet,
    "small_vit": small_vit,
    "yearbook_cnn": yearbook_cnn,
}
PUBLISHED_WEIGHTS = {
    "densenet100": PublishedWeights(
        "https://raw.githubusercontent.com/deeplearning-wisc/dice/"
        "8acfb8d52eee997a7bf6f9d17ff5363fd91ba47b/"
        "checkpoints/CIFAR-100/densenet/checkpoint_100.pth.tar",
        sha256="56cbe261c2612976e11aedcbd60ba00766e8c01c78f96c3f18ff561ead804d47",
        classes=100,
        head="fc",
    ),
    "resnet20": PublishedWeights(
        "https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/"
        "d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet20-12fca82f.th",
        sha256="12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8",
        classes=10,
        head="linear",
    ),
}


def build(
    arch: str, start: str, classes: int, checkpoint_dir: Path
) -> tuple[nn.Module, InputFormat]:
    """Build an architecture with the weights that `start` asks for, as in `ModelRequest`."""
    if start == "random":
        return ARCHITECTURES[arch](classes)
    if start == "new_head" and arch == "small_vit":
        return small_vit(classes, pretrained=True)
    if arch not in PUBLISHED_WEIGHTS:
        command = "`cuplot train`"
        if start == "new_head":
            command += " and TRAIN.PRETRAINED false"
        raise InputError(
            f"{arch} has no published weights. Name a checkpoint in MODEL.CKPT_PATH, or make one "
            f"with {command}."
        )

    # The benchmarks import this module on machines that have no download libraries.
    from cuplot_plugin.storage.download import download

    published = PUBLISHED_WEIGHTS[arch]
    if start == "published":
        check_classes(arch, published.classes, classes)
    path = checkpoint_dir / arch / published.url.rpartition("/")[2]
    download(published.url, path, f"sha256:{published.sha256}")
    network, input_format = ARCHITECTURES[arch](published.classes)
    load_weights(network, read_weights(path), path)
    if start == "new_head":
        features = getattr(network, published.head).in_features
        setattr(network, published.head, nn.Linear(features, classes))
    return network, input_format
