"""Classifiers of scikit-learn's digits that train in a second, and a shift that harms them."""

import copy
from functools import cache

import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from tests.gradients.oracle import Lambda

_digits = load_digits()
_order = torch.randperm(1797, generator=torch.Generator().manual_seed(0))
IMAGES = torch.tensor(_digits.images, dtype=torch.float32)[_order, None] / 16
LABELS = torch.tensor(_digits.target)[_order]
CLEAN, TRUTH = IMAGES[-768:], LABELS[-768:]
FADED = CLEAN * 0.3 + 0.1
NORMS = {"batch": nn.BatchNorm2d, "group": lambda channels: nn.GroupNorm(1, channels)}


@cache
def _trained(norm):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 12, 3, padding=1), NORMS[norm](12), nn.ReLU()),
        *(nn.Conv2d(12, 24, 3, 2, 1), NORMS[norm](24), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(384, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for rows in torch.randint(1000, (120, 32)):
        optimiser.zero_grad()
        F.cross_entropy(model(IMAGES[rows]), LABELS[rows], label_smoothing=0.1).backward()
        optimiser.step()
    return model.eval()


def trained(norm="batch"):
    """Return a fresh copy of the trained classifier with this kind of normalisation."""
    return copy.deepcopy(_trained(norm))


def served(tta, images, size=64):
    """Return the logits that `tta` gives for `images`, in batches of `size`."""
    return torch.cat([tta(batch) for batch in images.split(size)])


def error(logits, labels=TRUTH):
    """Return the error in percent."""
    return 100 * float((logits.argmax(1) != labels).float().mean())


def for_rgb():
    """Return the classifier with BatchNorm, for images that have been read from files."""
    return Lambda(lambda m, x: m.net(x.mean(1, keepdim=True)), net=trained())


def as_files_hold(images):
    return (images * 255).round().expand(-1, 3, -1, -1) / 255


def write_digits(folder, images):
    folder.mkdir()
    for number, image in enumerate((images[:, 0] * 255).round().byte().numpy()):
        Image.fromarray(image).save(folder / f"{number:03}.png")
