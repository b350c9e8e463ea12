"""Networks that no library has."""

from collections.abc import Callable
from functools import partial

from torch import nn

from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.test_beds import small_resnet, small_vit

_CIFAR_INPUT = {  # by the number of classes, as TTT++ normalises
    10: InputFormat(0, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    100: InputFormat(0, (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
}


def cifar_resnet50(classes: int) -> tuple[nn.Module, InputFormat]:
    """TTT++'s: a ResNet-50 whose stem keeps the resolution."""
    from torchvision.models import resnet50

    model = resnet50(num_classes=classes)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out", nonlinearity="relu")
    return model, _CIFAR_INPUT.get(classes, _CIFAR_INPUT[10])


def yearbook_cnn(classes: int) -> tuple[nn.Module, InputFormat]:
    """Wild-Time's."""
    layers: list[nn.Module] = []
    for inputs in (3, 32, 32, 32):
        layers += [nn.Conv2d(inputs, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)]
    return _pooled(layers, 32, classes), InputFormat()


def digits_cnn(classes: int) -> tuple[nn.Module, InputFormat]:
    """The demo's: 24,000 parameters."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return _pooled(layers, 64, classes), InputFormat()


def _pooled(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


_Builder = Callable[[int], tuple[nn.Module, InputFormat]]
ARCHITECTURES: dict[str, _Builder] = {
    "cifar_resnet50": cifar_resnet50,
    "yearbook_cnn": yearbook_cnn,
    "digits_cnn": digits_cnn,
    "small_resnet": small_resnet,
    "small_vit": small_vit,
}
WITH_PRETRAINED_BODY: dict[str, _Builder] = {"small_vit": partial(small_vit, pretrained=True)}
