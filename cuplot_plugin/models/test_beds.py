"""The two small CIFAR classifiers that our accuracy claims stand on. A CPU trains either."""

from torch import Tensor, nn

from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.resize import resized

_SIDE = 32
_VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"  # Steiner et al., 2021
_VIT_SIDE = 96  # 6 × 6 patches


def small_resnet(classes: int) -> tuple[nn.Module, InputFormat]:
    """1.07M parameters, with BatchNorm."""
    return _ResNet(classes), InputFormat(_SIDE, (0.5,), (0.25,))


def small_vit(classes: int, pretrained: bool = False) -> tuple[nn.Module, InputFormat]:
    """ViT-Ti/16: 5.4M parameters, with LayerNorm. `pretrained` gives it ImageNet's body."""
    from cuplot_plugin.models.libraries import timm_model  # seconds to import

    body = timm_model(_VIT, pretrained, img_size=_VIT_SIDE, num_classes=classes)
    return _Enlarging(body), InputFormat(_SIDE)


def _unit(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = _unit(width, width, 1), _unit(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.b(self.a(maps))


class _ResNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        at_8_px = _unit(3, 16, 1), _unit(16, 48, 2), _unit(48, 96, 2), _Block(96)
        at_4_px = _unit(96, 192, 2), _Block(192)
        self.body = nn.Sequential(*at_8_px, *at_4_px, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(192, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.body(images))


class _Enlarging(nn.Module):
    """It enlarges images itself, so that augmentation and the input filter work at 32 px."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, images: Tensor) -> Tensor:
        return self.body(2 * resized(images, _VIT_SIDE, antialias=False) - 1)
