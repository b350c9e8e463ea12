"""Two public CIFAR classifiers. Their layers are named as in the published checkpoints."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.models.preprocess import InputFormat

_GROWTH_RATE = 12
_LAYERS_PER_DENSE_BLOCK = 16


def resnet20(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build the ResNet-20 of He et al. (2016), which has 0.27M parameters."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=conv(3, 16, kernel_size=3), bn1=nn.BatchNorm2d(16), relu=nn.ReLU()
    )
    for number, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)], start=1):
        layers[f"layer{number}"] = nn.Sequential(
            _BasicBlock(width, stride), _BasicBlock(width), _BasicBlock(width)
        )
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), linear=nn.Linear(64, classes))
    # The published weights were trained with ImageNet's normalisation, not with CIFAR-10's.
    return nn.Sequential(layers), InputFormat(32, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def densenet100(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build the DenseNet-BC-100 of Huang et al. (2017), which has 0.8M parameters."""
    width = 2 * _GROWTH_RATE
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv1=conv(3, width, kernel_size=3))
    for number in (1, 2, 3):
        block = nn.Sequential()
        for _ in range(_LAYERS_PER_DENSE_BLOCK):
            block.append(_DenseLayer(width))
            width += _GROWTH_RATE
        layers[f"block{number}"] = nn.Sequential(OrderedDict(layer=block))
        if number < 3:
            layers[f"trans{number}"] = _transition(width)
            width //= 2
    layers.update(bn1=nn.BatchNorm2d(width), relu=nn.ReLU(), pool=nn.AdaptiveAvgPool2d(1))
    layers.update(flatten=nn.Flatten(), fc=nn.Linear(width, classes))
    # The publishers evaluate their CIFAR-100 weights with CIFAR-10's normalisation.
    mean, std = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
    return nn.Sequential(layers), InputFormat(32, mean, std)


def conv(
    inputs: int, outputs: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Return a padded convolution without a bias, as is usual next to BatchNorm."""
    padding = kernel_size // 2
    return nn.Conv2d(inputs, outputs, kernel_size, stride, padding, groups=groups, bias=False)


class _BasicBlock(nn.Module):
    """A residual block. With stride 2, it halves the resolution and doubles the channels."""

    def __init__(self, width: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.conv1 = conv(width // stride, width, kernel_size=3, stride=stride)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = conv(width, width, kernel_size=3)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.relu(self.bn1(self.conv1(features)))
        residual = self.bn2(self.conv2(hidden))
        shortcut = features
        if self.stride == 2:
            # This is the paper's option A: subsample, and add zero channels on both sides.
            padding = self.conv1.in_channels // 2
            shortcut = F.pad(features[..., ::2, ::2], (0, 0, 0, 0, padding, padding))
        return F.relu(shortcut + residual)


class _DenseLayer(nn.Module):
    """A bottleneck layer, which appends `_GROWTH_RATE` new channels to its input."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        bottleneck = 4 * _GROWTH_RATE
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = conv(inputs, bottleneck, kernel_size=1)
        self.bn2 = nn.BatchNorm2d(bottleneck)
        self.conv2 = conv(bottleneck, _GROWTH_RATE, kernel_size=3)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(F.relu(self.bn1(features)))
        new_features = self.conv2(F.relu(self.bn2(hidden)))
        return torch.cat([features, new_features], dim=1)


def _transition(inputs: int) -> nn.Module:
    """Build the layers between two dense blocks, which halve the channels and the resolution."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        bn1=nn.BatchNorm2d(inputs),
        relu=nn.ReLU(),
        conv1=conv(inputs, inputs // 2, kernel_size=1),
        pool=nn.AvgPool2d(2),
    )
    return nn.Sequential(layers)
