"""The networks that are timed. Their weights are random, since a step costs the same with any."""

from collections.abc import Callable
from dataclasses import dataclass

import timm
import torch
import torchvision
from torch import Tensor, nn

from cuplot_plugin.base.user_code import names_a_file
from cuplot_plugin.models import user_file
from cuplot_plugin.models.test_beds import small_resnet, small_vit


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    cpu: tuple[int, int]  # Two cores manage this batch size and image side in seconds.
    cuda: tuple[int, int]

    def images(self, device: torch.device) -> Tensor:
        count, side = self.cuda if device.type == "cuda" else self.cpu
        return torch.rand(count, 3, side, side, device=device)


def _resnext_29() -> nn.Module:
    """Build the layers of RobustBench's 4 × 32d model, so that timing it needs no robustbench."""
    block = torchvision.models.resnet.Bottleneck
    model = torchvision.models.ResNet(block, [3, 3, 3, 1], groups=4, width_per_group=32)
    model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    model.maxpool, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(1024, 100)
    return model


def _vit_b16() -> nn.Module:
    """Build the host's ViT. Its head starts at zero, which would pass no gradient, so fill it."""
    model = torchvision.models.vit_b_16()
    nn.init.normal_(model.heads.head.weight, std=0.02)
    return model


CASES = {
    "resnet18": Case(torchvision.models.resnet18, (64, 112), (128, 224)),
    "resnext29": Case(_resnext_29, (16, 32), (200, 32)),
    "resnet50": Case(torchvision.models.resnet50, (8, 224), (128, 224)),
    "vit_b32": Case(lambda: timm.create_model("vit_base_patch32_224"), (8, 224), (128, 224)),
    "vit_b16": Case(_vit_b16, (4, 224), (64, 224)),
}
_TEST_BEDS = {
    "small_resnet": Case(lambda: small_resnet(100)[0], (128, 32), (200, 32)),
    "small_vit": Case(lambda: small_vit(100)[0], (64, 32), (200, 32)),
}


def case_of(name: str) -> Case:
    """Look up a name from these tables, or `file.py:factory` for a model of 32 px images."""
    if name in (known := CASES | _TEST_BEDS):
        return known[name]
    if not names_a_file(name):
        raise SystemExit(f"Unknown model {name!r}. Give file.py:factory, or one of {list(known)}.")
    return Case(lambda: user_file.build(name), (128, 32), (200, 32))
