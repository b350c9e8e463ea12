"""The augmentations that turn a training image into one or more views."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms import v2

from cuplot_plugin.data.loader import Transform

_MAX_SHIFT_PIXELS = 3


@dataclass(frozen=True)
class Views:
    """Apply `common` once, and then each of `branches` to its result."""

    common: Transform
    branches: tuple[Transform, ...] = (v2.Identity(),)

    def __call__(self, image: Tensor) -> Tensor:
        """Turn a uint8 image of shape (3, H, W) into views of shape (v, 3, side, side)."""
        shared = self.common(image)
        return torch.stack([branch(shared) for branch in self.branches])


def augmentation(name: str, side: int, test_transform: Transform) -> Views:
    """Return the named augmentation. `test_transform` is the data set's own resize and crop."""
    flip = v2.RandomHorizontalFlip()
    match name:
        case "none":
            return Views(test_transform)
        case "crop":
            return Views(_crop_and_flip(side, min_area=0.08))
        case "colour":  # TSD trains with this.
            colour = [v2.ColorJitter(0.3, 0.3, 0.3, 0.3), v2.RandomGrayscale(0.1)]
            return Views(v2.Compose([_crop_and_flip(side, min_area=0.7), *colour]))
        case "small_crop":  # TTT++'s first phase trains with this.
            return Views(_crop_and_flip(side, min_area=0.2))
        case "two_views":  # Its second phase trains with this.
            jitter = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
            view = v2.Compose([_crop_and_flip(side, min_area=0.2), jitter, v2.RandomGrayscale(0.2)])
            return Views(v2.Identity(), (view, view))
        case "shift":
            shift = v2.RandomCrop(side, _MAX_SHIFT_PIXELS, padding_mode="edge")
            return Views(v2.Compose([test_transform, flip, shift]))
        case "augmix":
            common = v2.Compose([test_transform, flip, v2.RandomCrop(side, side // 8)])
            augmix = v2.AugMix(all_ops=False)  # The other operations resemble the test corruptions.
            return Views(common, (v2.Identity(), augmix, augmix))
    raise AssertionError(f"The config's schema allows no augmentation {name!r}.")


def _crop_and_flip(side: int, min_area: float) -> Transform:
    return v2.Compose([v2.RandomResizedCrop(side, (min_area, 1.0)), v2.RandomHorizontalFlip()])
