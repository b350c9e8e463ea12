"""Our two small CIFAR classifiers, either of which can be trained on a CPU."""

from torch import Tensor, nn

from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.resize import resized
from cuplot_plugin.models.timm_models import create_model

_SIDE = 32
_VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"  # This is by Steiner et al. (2021).
_VIT_SIDE = 96  # This gives 6 × 6 patches.


def small_resnet(classes: int) -> tuple[nn.Module, InputFormat]:
    """Build a ResNet with BatchNorm, which has 1.07M parameters."""
    return _ResNet(classes), InputFormat(_SIDE, (0.5,), (0.25,))


def small_vit(classes: int, pretrained: bool = False) -> tuple[nn.Module, InputFormat]:
    """Build ViT-Ti/16, which has 5.4M parameters. `pretrained` starts from ImageNet's weights."""
    body = create_model(_VIT, pretrained, img_size=_VIT_SIDE, num_classes=classes)
    return _UpscaledViT(body), InputFormat(_SIDE)


def _conv_bn_relu(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = _conv_bn_relu(width, width, 1), _conv_bn_relu(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.b(self.a(features))


class _ResNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _conv_bn_relu(3, 16, stride=1),
            _conv_bn_relu(16, 48, stride=2),
            _conv_bn_relu(48, 96, stride=2),
            _ResidualBlock(96),
            _conv_bn_relu(96, 192, stride=2),
            _ResidualBlock(192),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.fc = nn.Linear(192, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.body(images))


class _UpscaledViT(nn.Module):
    """A ViT that upscales its own input, so that augmentation and filtering work at 32 px."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, images: Tensor) -> Tensor:
        return self.body(2 * resized(images, _VIT_SIDE, antialias=False) - 1)
