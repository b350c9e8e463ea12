"""The two RobustBench networks that the shipped configs name, so that these need no robustbench.

Their layers have the names and the order of the released checkpoints. Both take RGB in [0, 1].
"""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.models.cifar_nets import conv


class ResNeXt29(nn.Module):
    """ResNeXt-29 (4 × 32d) of Xie et al. (2017), as AugMix (Hendrycks et al., 2020) trains it."""

    mu: Tensor
    sigma: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("mu", torch.full((1, 3, 1, 1), 0.5))
        self.register_buffer("sigma", torch.full((1, 3, 1, 1), 0.5))
        self.conv_1_3x3, self.bn_1 = conv(3, 64, kernel_size=3), nn.BatchNorm2d(64)
        self.stage_1 = _resnext_stage(64, 256, stride=1)
        self.stage_2 = _resnext_stage(256, 512, stride=2)
        self.stage_3 = _resnext_stage(512, 1024, stride=2)
        self.avgpool = nn.AvgPool2d(8)
        self.classifier = nn.Linear(1024, classes)
        _initialise(self)
        nn.init.kaiming_normal_(self.classifier.weight)

    def forward(self, images: Tensor) -> Tensor:
        features = F.relu(self.bn_1(self.conv_1_3x3((images - self.mu) / self.sigma)), inplace=True)
        features = self.stage_3(self.stage_2(self.stage_1(features)))
        return self.classifier(self.avgpool(features).flatten(1))


def _resnext_stage(inputs: int, outputs: int, stride: int) -> nn.Module:
    first = _ResNeXtBlock(inputs, outputs, stride)
    return nn.Sequential(first, _ResNeXtBlock(outputs, outputs), _ResNeXtBlock(outputs, outputs))


class _ResNeXtBlock(nn.Module):
    """A residual bottleneck block whose 3 × 3 convolution has four groups."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        width = outputs // 2
        self.conv_reduce, self.bn_reduce = conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv_conv, self.bn = conv(width, width, 3, stride, groups=4), nn.BatchNorm2d(width)
        self.conv_expand, self.bn_expand = conv(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = None
        if inputs != outputs:
            projection = conv(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.relu(self.bn_reduce(self.conv_reduce(features)), inplace=True)
        hidden = F.relu(self.bn(self.conv_conv(hidden)), inplace=True)
        residual = self.bn_expand(self.conv_expand(hidden))
        shortcut = features if self.downsample is None else self.downsample(features)
        return F.relu(shortcut + residual, inplace=True)


def wide_resnet28(classes: int) -> nn.Module:
    """Build the WRN-28-10 of Zagoruyko and Komodakis (2016), which RobustBench calls Standard."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv1=conv(3, 16, kernel_size=3))
    stages = [(16, 160, 1), (160, 320, 2), (320, 640, 2)]
    for number, (inputs, width, stride) in enumerate(stages, start=1):
        blocks = [_WideBlock(inputs, width, stride), *(_WideBlock(width, width) for _ in range(3))]
        layers[f"block{number}"] = nn.Sequential(OrderedDict(layer=nn.Sequential(*blocks)))
    layers.update(bn1=nn.BatchNorm2d(640), relu=nn.ReLU(inplace=True), pool=nn.AvgPool2d(8))
    layers.update(flatten=nn.Flatten(), fc=nn.Linear(640, classes))
    network = nn.Sequential(layers)
    _initialise(network)
    return network


class _WideBlock(nn.Module):
    """A pre-activation residual block. A projection shortcut starts after the activation."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.convShortcut = None if inputs == outputs else conv(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        activated = F.relu(self.bn1(features), inplace=True)
        residual = self.conv2(F.relu(self.bn2(self.conv1(activated)), inplace=True))
        shortcut = features if self.convShortcut is None else self.convShortcut(activated)
        return shortcut + residual


def _initialise(network: nn.Module) -> None:
    """Apply He initialisation to the convolutions, and zero the classifier's bias."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(layer, nn.Linear):
            nn.init.zeros_(layer.bias)
