"""The Triton kernel against the definition: on a card if there is one, or else interpreted.

This file needs only torch, torchvision, timm, Triton and pytest.
"""

import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt, gradient_distance
from cuplot_plugin.gradients.backends import choice, torch_backend
from cuplot_plugin.gradients.forms import Products, Sums
from tests.gradients.oracle import Around, Lambda, label_loss, oracle, randomised, score
from tests.support import batch_result

pytest.importorskip("triton", minversion="3.3", reason="the kernel takes tuples")
from cuplot_plugin.gradients.backends import triton_backend

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_a_card = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")

LAYERS = {
    "linear": (lambda: nn.Linear(70, 67), (70,)),
    "linear with tokens": (lambda: nn.Linear(9, 20), (37, 9)),
    "convolution": (lambda: nn.Conv2d(3, 18, 3, padding=1), (3, 7, 6)),
    "strided": (lambda: nn.Conv2d(5, 4, (3, 2), (2, 3), (2, 0)), (5, 9, 8)),
    "dilated": (lambda: nn.Conv2d(4, 4, 3, dilation=2, padding="same"), (4, 6, 6)),
    "grouped": (lambda: nn.Conv2d(12, 8, 3, 2, 1, groups=4), (12, 5, 5)),
    "depthwise": (lambda: nn.Conv2d(10, 10, 3, 1, 1, groups=10), (10, 6, 7)),
    "depthwise, widening": (lambda: nn.Conv2d(3, 6, 2, groups=3), (3, 4, 4)),
    "1-d": (lambda: nn.Conv1d(2, 3, 4, 2, 1), (2, 11)),
    "3-d": (lambda: nn.Conv3d(2, 3, 2, 1, 1), (2, 2, 3, 4)),
    "batch norm": (lambda: nn.BatchNorm2d(70).eval(), (70, 6, 6)),
    "group norm": (lambda: nn.GroupNorm(2, 6), (6, 3, 4)),
    "layer norm": (lambda: nn.LayerNorm(12), (5, 12)),
    "position embedding": (lambda: Lambda(lambda m, x: x + m.p, p=torch.randn(1, 5, 7)), (5, 7)),
}
# The kernel's products have 24, 11 and 8 bits, and so do the gradients that it is given.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
FORMATS = [(dtype, channels_last) for dtype in TOLERANCES for channels_last in (False, True)]
if DEVICE == "cpu":  # the interpreter is slow: each half type gets one memory format
    del FORMATS[3:5]


@pytest.fixture(autouse=True)
def _full_precision_and_no_verified_kernels(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(choice, "_kernel_is_correct", {})


@pytest.fixture(autouse=True)
def _interpreter_multiplies_bfloat16(monkeypatch):
    """Triton's interpreter holds bfloat16 as integers, and its dot multiplies those as they are."""
    if DEVICE == "cuda":
        return
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    dot = InterpreterBuilder.create_dot

    def widened(self, a, b, *rest):
        return dot(self, self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", widened)


@pytest.mark.parametrize(("dtype", "channels_last"), FORMATS, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_the_kernel_gives_the_definition(name, dtype, channels_last):
    build, shape = LAYERS[name]
    model = randomised(Around(build())).to(DEVICE, dtype)
    inputs = torch.randn(3, *shape).to(DEVICE, dtype)
    if channels_last:
        inputs = inputs.movedim(1, -1).contiguous().movedim(-1, 1)
    reference = "sum" if channels_last else "mean"
    distances, used = score(model, inputs, reference, "triton")
    assert used == {"triton"}
    expected = oracle(model.double(), inputs.double(), reference=reference)
    assert_close(distances, expected.float(), rtol=TOLERANCES[dtype], atol=0)


@pytest.mark.parametrize("seed", range(8))
def test_random_convolutions_with_long_runs_of_samples(seed, monkeypatch):
    monkeypatch.setattr(triton_backend, "_PROGRAMS", 3)
    draw = random.Random(seed).randint
    groups = draw(1, 3)
    kernel, stride, dilation = ((draw(1, 3), draw(1, 3)) for _ in range(3))
    channels = groups * draw(1, 9), groups * draw(1, 20)
    layer = nn.Conv2d(*channels, kernel, stride, (draw(0, 3), draw(0, 3)), dilation, groups)
    model = Around(layer).to(DEVICE)
    inputs = torch.randn(draw(2, 9), channels[0], draw(7, 9), draw(7, 9), device=DEVICE)
    assert_close(
        score(model, inputs, "mean", "triton")[0], oracle(model, inputs), rtol=1e-4, atol=0
    )


def test_a_vit_under_autocast_needs_the_kernel_only_and_repeats_itself():
    model = timm.models.VisionTransformer(8, 4, num_classes=5, embed_dim=16, depth=1, num_heads=2)
    model, inputs = randomised(model).eval().to(DEVICE), torch.randn(3, 3, 8, 8, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        (first, used), (second, _) = (score(model, inputs, backend="triton") for _ in range(2))
    assert used == {"triton"}
    assert torch.equal(first, second)
    assert_close(first, oracle(model, inputs), rtol=TOLERANCES[torch.bfloat16], atol=0)


def test_float64_goes_to_pytorch():
    model, inputs = nn.Linear(3, 4).to(DEVICE).double(), torch.randn(5, 3).to(DEVICE).double()
    assert score(model, inputs, backend="triton")[1] == {"torch"}


class TestAuto:
    @pytest.fixture(autouse=True)
    def _as_on_cuda(self, monkeypatch):
        monkeypatch.setattr(choice, "_can_use_triton", lambda device: True)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).to(DEVICE)
        self.inputs = torch.randn(5, 3, device=DEVICE)

    def test_each_shape_is_checked_once(self, monkeypatch):
        checks, real = [], torch_backend.distances
        monkeypatch.setattr(torch_backend, "distances", lambda *a: checks.append(a) or real(*a))
        for _ in range(3):
            assert score(self.model, self.inputs, backend="auto")[1] == {"triton"}
        assert len(checks) == 4  # two weights and two biases

    @pytest.mark.parametrize(
        ("kernel", "message"),
        [
            (lambda form, mean: 1.05 * torch_backend.distances(form, mean), "disagrees"),
            (lambda form, mean: torch_backend.distances(form, mean) * torch.nan, "disagrees"),
            (lambda form, mean: 1 / 0, r"failed \(ZeroDivisionError"),
        ],
    )
    def test_a_bad_kernel_warns_once_and_is_not_used(self, monkeypatch, kernel, message):
        monkeypatch.setattr(triton_backend, "distances", kernel)
        with pytest.warns(RuntimeWarning, match=message) as caught:
            results = [score(self.model, self.inputs, backend="auto") for _ in range(2)]
        assert len(caught) == 1
        for distances, used in results:
            assert used == {"torch"}
            assert_close(distances, oracle(self.model, self.inputs))

    def test_a_zero_gradient_does_not_verify_a_kernel(self, monkeypatch):
        monkeypatch.setattr(triton_backend, "distances", lambda form, _: form.delta[:, 0, 0] * 0)
        backend, delta = choice.Backend("auto"), torch.randn(3, 2, 4, device=DEVICE)
        backend.distances(Sums(0 * delta), True)
        with pytest.warns(RuntimeWarning, match="disagrees"):
            assert backend.distances(Sums(delta), True).all()


def test_auto_is_pytorch_on_the_cpu():
    assert score(nn.Linear(3, 4), torch.randn(5, 3), backend="auto")[1] == {"torch"}


@pytest.mark.exhaustive
def test_the_kernel_compiles_for_ampere_and_hopper(tmp_path):
    """In a process of its own, since this one may have chosen the interpreter."""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, "-m", "tests.gradients.backends.compile_kernel"],
        cwd=Path(__file__).parents[3],
        env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    lines = [line.split() for line in result.stdout.splitlines()]
    assert {line[0] for line in lines} == {"sm_80", "sm_90"}
    for _, form, _, _, matrix_units in lines:  # a linear layer in fp32 has them off by default
        assert matrix_units == str(form in ("convolution", "tokens"))


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
@pytest.mark.parametrize(("convolutions", "products"), [("tf32", "ieee"), ("ieee", "tf32")])
def test_precision_follows_torchs_own(convolutions, products):
    maps, tokens = torch.empty(2, 3, 3, 4), torch.empty(2, 3, 4)
    forms = Products(maps, maps, (1, 1), (1, 1), (0, 0), (1, 1)), Products.pointwise(tokens, tokens)
    conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    before = conv.fp32_precision, matmul.fp32_precision
    conv.fp32_precision, matmul.fp32_precision = convolutions, products
    try:
        chosen = [triton_backend.plan(form).constants["PRECISION"] for form in forms]
    finally:
        conv.fp32_precision, matmul.fp32_precision = before
    assert chosen == [convolutions, products]


def test_launch_plans_cover_each_parameter_with_little_to_spare():
    delta, inputs = torch.empty(8, 14, 14, 256), torch.empty(8, 14, 14, 256)
    grouped = triton_backend.plan(Products(delta, inputs, (3, 3), (1, 1), (1, 1), (1, 1), groups=4))
    assert grouped.tiles * 64 * 64 == 256 * 64 * 9


@needs_a_card
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_cuplot_adapts_on_a_card_and_continues_from_its_state(mixed_precision):
    def build():
        torch.manual_seed(0)
        model = timm.create_model("resnext26ts", num_classes=10).cuda()
        return adapt(model, "cuplot", mixed_precision=mixed_precision, channels_last=True)

    batches = torch.rand(3, 16, 3, 64, 64, device="cuda")
    first, second = build(), build()
    with warnings.catch_warnings(action="error", category=RuntimeWarning):  # as from a fallback
        for batch in batches[:2]:
            result = batch_result(first, batch)
    assert result.backends == {"triton"}
    second.load_state_dict({key: value.cpu() for key, value in first.state_dict().items()})
    assert_close(second(batches[2]), first(batches[2]), rtol=0.05, atol=0.05)


@needs_a_card
def test_the_back_ends_agree_on_a_resnet_50():
    model, inputs = randomised(timm.create_model("resnet50")).cuda(), torch.rand(16, 3, 224, 224)
    by = [
        gradient_distance(model, inputs.cuda(), label_loss, backend=b) for b in ("triton", "torch")
    ]
    assert_close(*by, rtol=1e-3, atol=0)
