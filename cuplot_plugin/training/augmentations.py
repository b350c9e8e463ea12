"""Training views of one uint8 image (3, H, W). Several views come stacked: (v, 3, side, side)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms import v2

from cuplot_plugin.data.loader import Transform

_SHIFT = 3  # pixels, at most


@dataclass(frozen=True)
class Views:
    """Each of `branches`, applied to the same result of `common`."""

    common: Transform
    branches: tuple[Transform, ...]

    def __call__(self, image: Tensor) -> Tensor:
        shared = self.common(image)
        return torch.stack([branch(shared) for branch in self.branches])


def augmentation(name: str, side: int, frame: Transform) -> Views:
    """`frame` is what the data set does to a test image."""
    same = v2.Identity()
    if name == "none":
        return Views(frame, (same,))
    if name == "crop":
        return Views(_crop(side, 0.08), (same,))
    if name == "colour":  # TSD's
        return Views(
            _crop(side, 0.7), (v2.Compose([v2.ColorJitter(*[0.3] * 4), v2.RandomGrayscale(0.1)]),)
        )
    if name == "small_crop":  # TTT++'s first phase
        return Views(_crop(side, 0.2), (same,))
    if name == "two_views":  # its second
        jitter = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
        view = v2.Compose([_crop(side, 0.2), jitter, v2.RandomGrayscale(0.2)])
        return Views(same, (view, view))
    if name == "shift":
        shift = v2.RandomCrop(side, _SHIFT, padding_mode="edge")
        return Views(v2.Compose([frame, v2.RandomHorizontalFlip(), shift]), (same,))
    assert name == "augmix"
    shifted = v2.Compose([frame, v2.RandomHorizontalFlip(), v2.RandomCrop(side, side // 8)])
    mixed = v2.AugMix(all_ops=False)  # the rest resemble the test corruptions
    return Views(shifted, (same, mixed, mixed))


def _crop(side: int, least_area: float) -> Transform:
    return v2.Compose([v2.RandomResizedCrop(side, (least_area, 1.0)), v2.RandomHorizontalFlip()])
