"""Streams and saved states of every shipped method, made through public names alone.

`test_released_states.py` holds today's code to what release 0.1.0 did in these cases. To write the
fixture, that release's Python ran this file, with the fixture's path as its argument.
Everything runs in float64, so that another CPU's rounding stays far below any real change.
"""

import lzma
import sys
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from cuplot_plugin import adapt


def small_cnn(classes=5):
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16, classes)),
    )


def small_vit():
    return VisionTransformer(8, 2, num_classes=5, embed_dim=8, depth=2, num_heads=2, mlp_ratio=1)


def digit_classifier(first_norm, second_norm):
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 3, 2, 1), first_norm, nn.ReLU()),
        *(nn.Conv2d(6, 12, 3, 2, 1), second_norm, nn.ReLU()),
        *(nn.Flatten(), nn.Linear(48, 10)),
    )


MODELS = {
    "cnn": small_cnn,
    "cnn_many_classes": lambda: small_cnn(130),
    "vit": small_vit,
    "digits_batch_norm": lambda: digit_classifier(nn.BatchNorm2d(6), nn.BatchNorm2d(12)),
    "digits_layer_norm": lambda: digit_classifier(
        nn.LayerNorm([6, 4, 4]), nn.LayerNorm([12, 2, 2])
    ),
}


def noise(count, size, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return list(torch.rand(count, size, 3, 8, 8, generator=generator).double())


@cache
def digits():
    """Return scikit-learn's digits, shuffled: (n, 1, 8, 8) images and (n,) labels."""
    data = load_digits()
    order = torch.randperm(1797, generator=torch.Generator().manual_seed(0))
    return torch.tensor(data.images)[order, None] / 16, torch.tensor(data.target)[order]


def digit_stream(clean=0, faded=0, clean_again=0, by_class=False, size=40):
    """Return batches of digits that the models were not trained on, some at low contrast."""
    images, labels = (values[1000:] for values in digits())
    if by_class:
        images = images[labels.argsort(stable=True)]
    images = images[: clean + faded + clean_again].clone()
    images[clean : clean + faded] = images[clean : clean + faded] * 0.3 + 0.1
    return list(images.split(size))


STREAMS = {
    "noise": lambda: noise(6, 12),
    "single images": lambda: noise(12, 1),
    "clean": lambda: digit_stream(clean=400),
    "shifted": lambda: digit_stream(faded=440),
    "shifted, large batches": lambda: digit_stream(faded=780, size=130),
    "shifted, sorted": lambda: digit_stream(faded=440, by_class=True),
    "shifted, then clean": lambda: digit_stream(faded=200, clean_again=560),
}


@dataclass
class Case:
    method: str | None
    options: dict = field(default_factory=dict)
    model: str = "cnn"
    stream: str = "noise"
    saved_after: int = 3  # batches
    needs_source: bool = False


SMALL_BANK = {"bank_size": 2}
WARM_UP = {"num_samples_warm_up": 24}
ROBUST = {"robust": True, "gather": 20, "most_imbalance": 1}
RECIPE = {"config": "cifar100_c/cuplot.yaml"}
# These options let samples through the methods' filters, and bring rare events within six batches.
OPTIONS = {
    "cmf": {},
    "cotta": {"n_augmentations": 2, "ap": 1},
    "cuplot": SMALL_BANK,
    "deyo": {"margin": 0.9, "plpd": -1},
    "dplot": {},
    "eata": {"d_margin": 0.9, "fisher_alpha": 1},
    "lame": {},
    "neo": {},
    "norm_test": {},
    "pl": {"threshold": 0.5},
    "program": SMALL_BANK,
    "rdumb": {"d_margin": 0.9, "period": 4},
    "rem": {},
    "rmt": {"projection_dim": 4},
    "roid": {},
    "rotta": {"memory_size": 4, "update_frequency": 16},
    "sar": {"lr": 0.01, "reset_constant_em": 0},
    "shot_im": {},
    "source": {},
    "t3a": SMALL_BANK,
    "tast": SMALL_BANK,
    "tast_bn": SMALL_BANK,
    "tent": {},
    "tsd": SMALL_BANK,
    "zerosiam": {},
}
HOOKED = [
    "cmf",
    "cotta",
    "deyo",
    "eata",
    "rdumb",
    "rem",
    "roid",
    "sar",
    "tent",
    "zerosiam",
]

CASES = {name: Case(name, options) for name, options in OPTIONS.items()}
CASES |= {f"{name}_curriculum": Case(f"{name}_curriculum", OPTIONS[name]) for name in HOOKED}
CASES["rem"].model = CASES["rem_curriculum"].model = "vit"
CASES |= {
    "dplot with source": Case("dplot", WARM_UP, needs_source=True),
    "eata with source": Case("eata", OPTIONS["eata"], needs_source=True),
    "rmt with source": Case("rmt", OPTIONS["rmt"] | WARM_UP, needs_source=True),
    "neo, continual": Case("neo", {"rate": 0.1}),
    "sar with COME": Case("sar", OPTIONS["sar"] | {"come": True}),
    "cuplot, recipe": Case(None, RECIPE | SMALL_BANK),
    "cuplot, recipe, ViT": Case(None, RECIPE | SMALL_BANK, "vit"),
    "cuplot, random order, SGD": Case("cuplot", {"criterion": "random", "optim_method": "SGD"}),
    "cuplot, sparse bank": Case("cuplot", {"bank_size": 1000}),
    "t3a, sparse bank": Case("t3a", {"bank_size": 1000}),
    "cuplot, robust": Case("cuplot", SMALL_BANK | ROBUST),
    "tent, robust": Case("tent", ROBUST),
    "tent, robust, strict": Case("tent", ROBUST | {"most_imbalance": 0.02}),
    "tent, window": Case("tent", {"window_length": 4}, stream="single images", saved_after=6),
    "tent, flip": Case("tent", {"flip_average": True}),
    "tent, periodic reset": Case("tent", {"reset_after_num_updates": 4}),
    "cuplot_auto": Case("cuplot_auto", {"enough": 8}),
    "cuplot_auto, many classes": Case("cuplot_auto", {"enough": 8}, "cnn_many_classes"),
}
for norm in ("batch_norm", "layer_norm"):
    # After five batches of 40, one is gathered and waits for the next.
    for stream in ("clean", "shifted", "shifted, sorted", "shifted, then clean"):
        CASES[f"cuplot_auto, {norm}, {stream}"] = Case(
            "cuplot_auto", {}, f"digits_{norm}", stream, saved_after=5
        )
    CASES[f"cuplot_auto, {norm}, predicts after"] = Case(
        "cuplot_auto", {"predict": "after"}, f"digits_{norm}", "shifted, large batches"
    )


def with_prefix(tensors, prefix):
    """Return the tensors whose keys start with `prefix`, keyed by the rest."""
    return {
        key.removeprefix(prefix): tensor.clone()
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def build(case, fixture):
    """Return the case's method, on a model with the source weights that `fixture` holds."""
    model = MODELS[case.model]().double().eval()
    model.load_state_dict(with_prefix(fixture, f"weights/{case.model}/"))
    options = dict(case.options)
    if case.needs_source:
        options["source"] = [(images, torch.arange(12) % 5) for images in noise(2, 12, seed=9)]
    return adapt(model, case.method, **options)


def sampled_logits(method, stream):
    """Adapt to each batch, and return the logits of about four of its rows, to save space."""
    return torch.cat([method(images)[:: max(1, len(images) // 4)] for images in stream]).float()


def read_fixture(path):
    return safetensors.torch.load(lzma.decompress(path.read_bytes()))


def source_weights(name):
    torch.manual_seed(0)
    model = MODELS[name]()
    if name.startswith("digits"):
        images, labels = digits()
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for rows in torch.randint(1000, (300, 32)):
            optimizer.zero_grad()
            logits = model(images[rows].float())
            F.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
    elif name == "vit":
        for parameter in model.parameters():
            parameter.data.add_(0.4 * torch.randn_like(parameter))
    else:
        model[-1].weight.data.mul_(12)  # so that some predictions are confident
    return model.state_dict()


def shorten(tensor):
    """Round float64 values to float32's precision, so that they compress to half the size."""
    if tensor.dtype == torch.float64:
        return tensor.float().double().contiguous()
    return tensor.contiguous()


def write_fixture(path):
    fixture = {}
    for name in MODELS:
        fixture |= {f"weights/{name}/{key}": value for key, value in source_weights(name).items()}
    for name, case in CASES.items():
        method, stream = build(case, fixture), STREAMS[case.stream]()
        before = sampled_logits(method, stream[: case.saved_after])
        state = {key: shorten(tensor) for key, tensor in method.state_dict().items()}
        after = sampled_logits(method, stream[case.saved_after :])
        fixture |= {f"before/{name}": before, f"after/{name}": after}
        fixture |= {f"state/{name}/{key}": tensor.clone() for key, tensor in state.items()}
        status = method.status()
        fixture[f"counts/{name}"] = torch.tensor([status.seen, status.learned, status.skipped])
    path.write_bytes(lzma.compress(safetensors.torch.save(fixture)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_fixture(Path(sys.argv[1]))
