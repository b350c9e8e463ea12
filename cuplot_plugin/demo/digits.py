"""Training on scikit-learn's digits, corrupting them, and comparing three methods."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image
from yacs.config import CfgNode

from cuplot_plugin.config.load import SHIPPED, load_config
from cuplot_plugin.data.clean_images import CleanImages
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.corruptions.registry import HELD_OUT
from cuplot_plugin.data.regenerate import regenerate
from cuplot_plugin.data.samples import ArraySamples
from cuplot_plugin.data.sets.cifar_releases import RELEASES
from cuplot_plugin.experiment.inputs import model_request
from cuplot_plugin.experiment.run import run_experiment
from cuplot_plugin.models.architectures import digits_cnn
from cuplot_plugin.models.load import load_model
from cuplot_plugin.storage.tensor_files import write_tensors

_DATA_FOLDER = RELEASES["digits_c"].folder
_TRAINING_IMAGES = 800  # The other 997 are the test images.
_EPOCHS = 25
_PHOTOS, _USUAL = 512, 256  # These are the first and the last of the test images.


def run_benchmark(folder: Path) -> list[Path]:
    """Write the data and the model into `folder`, run the methods, and return their records."""
    configs = [_load_config(method, folder) for method in ("source", "norm_test", "cuplot")]
    images, labels = _load_digits()
    pixels = (images[_TRAINING_IMAGES:].permute(0, 2, 3, 1) * 255).round().byte().numpy()
    print(f"Corrupting {len(pixels)} digits, and training on {_TRAINING_IMAGES} others.")
    clean = CleanImages.of(ArraySamples(pixels, labels[_TRAINING_IMAGES:].numpy()))
    corruptions = [*configs[0].CORRUPTION.TYPE, *HELD_OUT]  # `cuplot tune` needs the held-out ones.
    regenerate(clean, folder / _DATA_FOLDER, corruptions, seed=0)
    model = _train(images[:_TRAINING_IMAGES], labels[:_TRAINING_IMAGES])
    write_tensors(Path(configs[0].MODEL.CKPT_PATH), model.state_dict(), {})
    return [run_experiment(cfg) for cfg in configs]


def write_photos(folder: Path) -> Path:
    """Write the noisiest digits as files, and return their folder."""
    photos = folder / "photos"
    photos.mkdir(exist_ok=True)
    by_severity = np.split(np.load(folder / _DATA_FOLDER / "gaussian_noise.npy"), 5)
    for number, image in enumerate(by_severity[-1][:_PHOTOS]):
        Image.fromarray(image).save(photos / f"{number:03}.png")
    return photos


def write_class_folders(folder: Path, images: Tensor, labels: Tensor) -> Path:
    for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        to_pil_image((255 * image).round().byte()).save(folder / str(label) / f"{number:03}.png")
    return folder


def scenes_and_usual_images() -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Return two sets of clean images with their labels. The model was trained on neither."""
    images, labels = _load_digits()
    scenes, usual = slice(_TRAINING_IMAGES, -_USUAL), slice(-_USUAL, None)
    return (images[scenes], labels[scenes]), (images[usual], labels[usual])


def trained_model(folder: Path) -> nn.Module:
    return load_model(model_request(_load_config("source", folder), 10))


def model_overrides(folder: Path) -> list[str]:
    cfg = _load_config("source", folder)
    model = ["MODEL.ARCH", cfg.MODEL.ARCH, "MODEL.CKPT_PATH", cfg.MODEL.CKPT_PATH]
    return [*model, "TEST.NUM_WORKERS", "0", "SOURCE.NUM_WORKERS", "0"]


def _load_config(method: str, folder: Path) -> CfgNode:
    overrides = [f"{key}={folder}" for key in ("DATA_DIR", "CKPT_DIR", "SAVE_DIR")]
    return load_config(SHIPPED / "digits_c" / f"{method}.yaml", overrides)


def _load_digits() -> tuple[Tensor, Tensor]:
    """Return the images, (n, 3, 32, 32) in [0, 1], and their labels, in a fixed shuffle."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    grey = torch.tensor(digits.images[order] / 16, dtype=torch.float32)[:, None]
    images = F.interpolate(grey, SIDE, mode="bilinear").repeat(1, 3, 1, 1)
    return images, torch.tensor(digits.target[order], dtype=torch.long)


def _train(images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model, _ = digits_cnn(10)
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(images)).split(50)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model
