"""Models, data and paths that several test files use."""

import runpy
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.core.registry import method_names

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests" / "fixtures"
needs_shared = pytest.mark.skipif(
    not (SHARED / "models" / "small_resnet.py").is_file(),
    reason="needs the real images and the small model in ../shared",
)
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)

# The methods that take any model and a batch at a time, and those with their hooked forms. REM and
# FOA need a ViT, and TPT a CLIP. MEMO takes a step for each image, and keeps none.
GENERAL = [name for name in METHODS.shipped if name not in ("foa", "memo", "rem", "tpt")]
GENERAL_AND_HOOKED = [n for n in method_names() if n.removesuffix("_curriculum") in GENERAL]


def tiny_net(classes=5, seed=0):
    """Takes images of any size. Its head is scaled up, so that some predictions are confident."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Conv2d(3, 6, 3, 2, 1, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.Conv2d(6, 8, 3, 2, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, classes),
    )
    with torch.no_grad():
        model[-1].weight.mul_(12)
    return model.eval()


def tiny_vit(library):
    """Return a float64 vision transformer of timm or torchvision, for images of 8 × 8 pixels."""
    torch.manual_seed(0)
    if library == "timm":
        import timm  # here, since it is slow to import and most tests do without

        sizes = {"img_size": 8, "patch_size": 2, "embed_dim": 12, "depth": 2, "num_heads": 2}
        return timm.models.VisionTransformer(**sizes, num_classes=5).double().eval()
    import torchvision

    model = torchvision.models.VisionTransformer(8, 2, 2, 2, 12, 24, num_classes=5)
    nn.init.normal_(model.heads.head.weight)
    return model.double().eval()


TINY_CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 8, "patch_size": 4, "layers": 1, "width": 16, "head_width": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}
ANIMALS = ("ant", "bee", "cat", "sea_lion", "eel")


@cache
def clip_tokenizer():
    import open_clip

    return open_clip.SimpleTokenizer(context_length=TINY_CLIP["text_cfg"]["context_length"])


def tiny_open_clip():
    """Return open_clip's own model, with random weights, for images of 8 × 8 pixels."""
    import open_clip

    torch.manual_seed(0)
    return open_clip.CLIP(**TINY_CLIP).eval()


def tiny_clip():
    """Return `tiny_open_clip` as the classifier of `ANIMALS` that a config would make of it."""
    from cuplot_plugin.models.clip import ZeroShotClip
    from cuplot_plugin.models.clip_text import TextEncoder

    clip, names = tiny_open_clip(), [name.replace("_", " ") for name in ANIMALS]
    visual, clip.visual = clip.visual, None
    text = TextEncoder(clip, clip_tokenizer(), names)
    vectors = text.class_vectors([[f"a photo of a {name}."] for name in names])
    return ZeroShotClip(visual, text, vectors, "00")


def tiny_model_for(name):
    """Return a float32 model of five classes that the method takes."""
    if name in ("foa", "rem"):
        return tiny_vit("timm").float()
    return tiny_clip() if name == "tpt" else tiny_net()


def find_part(method, kind):
    """Return the method's one submodule of class `kind`, whatever its attribute is called."""
    (part,) = (module for module in method.modules() if isinstance(module, kind))
    return part


def batches(count, size=12, seed=1):
    return torch.rand(count, size, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def run_stream(tta, stream):
    return torch.stack([tta(batch) for batch in stream])


def batch_result(tta, images):
    """Adapt to a batch as the runner does, and return the whole result."""
    return tta.forward_finite(tta.finite_batch(images))


def source_batches(count=3):
    return [(images, torch.arange(12) % 5) for images in batches(count, seed=9)]


# For the tiny net: filters that let samples through, and few augmentations.
QUICK = {
    "cotta": {"n_augmentations": 2},
    "cuplot_auto": {"enough": 8},
    "eata": {"d_margin": 0.9, "fisher_alpha": 1},
    "foa": {"population": 5},
    "memo": {"n_augmentations": 2},
    "rdumb": {"d_margin": 0.9, "period": 3},
    "rotta": {"memory_size": 8, "update_frequency": 12},
    "sar": {"lr": 0.01, "reset_constant_em": 0},
    "tpt": {"n_augmentations": 4, "selection_p": 0.5},
}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def wait_for(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def write_arrays(folder, names=("fog", "snow"), images=20, classes=10):
    """Noise in the released layout. An image's first pixel is (corruption, severity, row)."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    np.save(folder / "labels.npy", np.tile(np.arange(images) % classes, 5).astype(np.uint8))
    for number, name in enumerate(names):
        array = rng.integers(256, size=(5, images, 32, 32, 3), dtype=np.uint8)
        array[:, :, 0, 0, 0] = number
        array[:, :, 0, 0, 1] = np.arange(1, 6)[:, None]
        array[:, :, 0, 0, 2] = np.arange(images) % 256
        np.save(folder / f"{name}.npy", array.reshape(-1, 32, 32, 3))
    return folder


@cache
def cifar100_test(split="test"):
    images, labels, _ = runpy.run_path(str(SHARED / "data" / "unpack.py"))["load_cifar100"](split)
    return images, labels


def small_model():
    model = runpy.run_path(str(SHARED / "models" / "small_resnet.py"))["SmallResNet"]()
    model.load_state_dict(load_file(SHARED / "models" / "small_resnet.safetensors"))
    return model.eval()


def noise(count, side=32, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def write_classes(folder, images, labels, suffix="png"):
    """Class folders, named by index."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number}.{suffix}")
    return folder


SMALL_MODEL = [
    *("MODEL.ARCH", f"{SHARED / 'models' / 'small_resnet.py'}:SmallResNet"),
    *("MODEL.CKPT_PATH", str(SHARED / "models" / "small_resnet.safetensors")),
]
