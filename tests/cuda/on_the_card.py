"""The tests that `test_pretend_card.py` runs in a process with the pretend device."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.cli import main
from cuplot_plugin.core import step
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.models.architectures import ARCHITECTURES
from cuplot_plugin.models.resize import resized
from tests.cuda.pretend import CARD, install
from tests.digits import CLEAN, IMAGES, served, trained
from tests.gradients.oracle import Lambda
from tests.support import (
    GENERAL,
    GENERAL_AND_HOOKED,
    QUICK,
    batches,
    source_batches,
    tiny_model_for,
    tiny_net,
    write_arrays,
)

install()

OPTIONS = QUICK | {name: {"num_samples_warm_up": 12} for name in ("rmt", "dplot")}
# In a batch: one for its start, one for its end, and one for each step, to skip a gradient that is
# not finite. These others also wait to select samples, or in torchvision's augmentations.
MOST_WAITS = {"cotta": 17, "deyo": 9, "eata": 7, "pl": 5, "rmt": 6, "roid": 9, "sar": 9}
MOST_WAITS["cuplot_auto"] = 7  # while a domain is on trial
MOST_IN_STAGES = {"cotta": 18, "deyo": 15, "eata": 11, "pl": 8, "rmt": 7, "roid": 14, "sar": 14}
MOST_IN_STAGES |= dict.fromkeys(["program", "tast", "tast_bn"], 6) | {"spa": 5}
for waits in (MOST_WAITS, MOST_IN_STAGES):
    waits |= {"cmf": waits["roid"], "rdumb": waits["eata"]}
MOST_WAITS |= {"rotta": 15, "lame": 20}  # LAME asks after each round whether it has settled


@pytest.fixture(autouse=True)
def _afresh():
    CARD.waits.clear()
    CARD.varying.clear()
    torch.use_deterministic_algorithms(False)


def model():
    """With a 1 × 1 convolution, whose gradient has strides of its own in channels-last."""
    net = tiny_net()
    net[3] = nn.Conv2d(6, 8, 1, 2, bias=False)
    del net[6]  # adaptive pooling to more than one place has no repeatable gradient on CUDA
    return net


def built(name, device, **options):
    options |= OPTIONS.get(name.removesuffix("_curriculum"), {})
    if traits_of(method_class(name)).source:
        options["source"] = source_batches(1)
    return adapt(model().to(device), name, **options)


def second_batch(name, device, **options):
    """The state goes by way of the CPU in between, as when a run is continued."""
    method, (first, second) = built(name, device, **options), batches(2).to(device)
    method(first)
    state = {key: tensor.cpu() for key, tensor in method.state_dict().items()}
    method.reset()
    method.load_state_dict(state)
    CARD.waits.clear()
    logits = method(second)
    return logits, CARD.waits.copy()


def test_the_card_objects_as_a_real_one_does():
    ones = torch.ones(2, 2, 4, 4, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="both cuda and the cpu"):
        ones + torch.ones(4)
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(2, device="cuda", generator=torch.Generator())
    ones.sum().item(), ones[ones > 0], torch.eye(2).to(ones)
    assert CARD.waits.total() == 3
    nn.functional.interpolate(ones, 8, mode="bilinear").sum().backward()
    assert CARD.varying == {"upsample_bilinear2d_backward"}


@pytest.mark.parametrize("name", GENERAL_AND_HOOKED)
def test_a_method_gives_the_cpus_logits_with_few_waits(name):
    logits, waits = second_batch(name, "cuda", channels_last=True)
    assert logits.is_cuda
    assert_close(logits.cpu(), second_batch(name, "cpu", channels_last=True)[0], atol=1e-2, rtol=0)
    plain = name.removesuffix("_curriculum")
    assert waits.total() <= (MOST_WAITS if name == plain else MOST_IN_STAGES).get(plain, 4), waits
    assert not CARD.varying


@pytest.mark.parametrize("name", ["foa", "memo", "tpt"])
def test_a_costly_method_gives_the_cpus_logits(name):
    def logits(device, **options):
        options |= QUICK[name] | ({"source": source_batches(1)} if name == "foa" else {})
        network = model() if name == "memo" else tiny_model_for(name)
        method = adapt(network.to(device), name, **options)
        return [method(images.to(device)) for images in batches(2, 2)][-1]

    assert_close(logits("cuda").cpu(), logits("cpu"), atol=1e-2, rtol=0)
    assert logits("cuda", mixed_precision=True).isfinite().all()


@pytest.mark.parametrize("name", GENERAL)
@pytest.mark.parametrize(
    "options",
    [
        {"mixed_precision": True},
        pytest.param(
            {"robust": True, "gather": 8, "most_imbalance": 1.0}, marks=pytest.mark.exhaustive
        ),
    ],
    ids=["half", "robust"],
)
def test_a_method_runs_in_its_other_modes(name, options):
    assert second_batch(name, "cuda", **options)[0].isfinite().all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cuplot_auto", {}),
        ("cuplot_auto", {"reference_images": IMAGES[:64], "temporal": True}),
        ("cuplot_auto", {"reference_images": IMAGES[:64], "mixed_precision": True}),
        ("tent", {"reference_images": IMAGES[:64], "restore": True, "temporal": True}),
    ],
    ids=["no reference", "temporal", "half", "round Tent"],
)
def test_a_shift_is_corrected_on_the_card_as_on_the_cpu(name, options):
    dark, mixed = CLEAN[:192] * 0.2, torch.cat([CLEAN[192:224] * 0.2, CLEAN[:32]])

    def last_batch(device, **changes):
        method = adapt(trained().to(device), name, **options | changes)
        served(method, dark.to(device))
        state = {key: tensor.cpu() for key, tensor in method.state_dict().items()}
        method.reset()
        method.load_state_dict(state)
        images = mixed.to(device)
        CARD.waits.clear()
        logits, waits = method(images), CARD.waits.copy()
        assert method.status().learned
        assert method.export()(images).device == images.device
        return logits.cpu().float(), waits

    (logits, waits), expected = last_batch("cuda"), last_batch("cpu", mixed_precision=False)[0]
    assert_close(logits, expected, atol=0.3 if "mixed_precision" in options else 1e-2, rtol=0)
    assert waits.total() <= 10, waits  # That is with the monitor, and a new domain on trial.
    assert not CARD.varying


def test_an_old_fused_adam_needs_the_gradients_strides_matched(monkeypatch):
    second_batch("shot_im", "cuda", channels_last=True)
    monkeypatch.setattr(step, "_match_strides", lambda _: None)
    with pytest.raises(RuntimeError, match="_fused_adam_ has strides"):
        second_batch("shot_im", "cuda", channels_last=True)


@pytest.mark.parametrize("arrives_channels_last", [False, True])
@pytest.mark.parametrize(
    ("pool", "is_safe"),
    [
        (nn.AvgPool2d(3, 1), True),
        (nn.AvgPool2d(3, 1, padding=1), False),
        (Lambda(lambda _, x: nn.functional.avg_pool2d(x, 3, 1, padding=(0, 1))), False),
    ],
)
def test_padded_average_pooling_never_gets_channels_last(pool, is_safe, arrives_channels_last):
    net = nn.Sequential(*model()[:3], pool, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5))
    tta = adapt(net.cuda(), "tent", channels_last=not arrives_channels_last)
    images, is_channels_last = batches(1)[0].cuda(), []
    if arrives_channels_last:
        images = images.contiguous(memory_format=torch.channels_last)
    with net[0].register_forward_pre_hook(
        lambda _, args: is_channels_last.append(not args[0].is_contiguous())
    ):
        tta(images)
    assert is_channels_last[-1] == is_safe  # The last pass is the one that it learns from.


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("side", [5, 24])
def test_a_resize_has_torchs_gradient_without_its_atomics(side, antialias):
    images, delta = torch.rand(2, 3, 8, 11), torch.rand(2, 3, side, side)

    def gradient(device):
        leaf = images.to(device).detach().requires_grad_()
        return torch.autograd.grad(resized(leaf, side, antialias), leaf, delta.to(device))[0].cpu()

    assert_close(gradient("cuda"), gradient("cpu"))
    assert not CARD.varying


@pytest.mark.parametrize("arch", ["small_resnet MODEL.INPUT_SIZE 40", "small_vit"])
def test_the_main_command_waits_six_times_a_batch_and_repeats(command, monkeypatch, arch):
    write_arrays(Path("data/CIFAR-100-C"), ["fog"], images=12)
    save_file(ARCHITECTURES[arch.split()[0]](10)[0].state_dict(), "net.safetensors")
    at_each_batch, forward = [], Adapter.finite_batch

    def counted(*arguments):
        at_each_batch.append(CARD.waits.copy())
        return forward(*arguments)

    monkeypatch.setattr(Adapter, "finite_batch", counted)
    words = f"MODEL.ARCH {arch} MODEL.NUM_CLASSES 10 CORRUPTION.TYPE fog TEST.BATCH_SIZE 4"
    words += " MODEL.CKPT_PATH net.safetensors TEST.NUM_WORKERS 0 DEVICE cuda"
    assert main(["run", "--cfg", "cfgs/cifar100_c/cuplot.yaml", *words.split()]) == 0
    waits = at_each_batch[-1] - at_each_batch[-2]
    assert waits.total() == 6, waits  # The last, for predictions.npz, directly follows another.
    assert not CARD.varying
    (record,) = Path("output").glob("*/results.json")
    assert "pretend" in record.read_text()


def test_training_and_prediction_run(command):
    own = "SOURCE.DIR source MODEL.CKPT_PATH net.safetensors SOURCE.NUM_WORKERS 0 DEVICE cuda"
    short = "TRAIN.RECIPE small_vit TRAIN.STEPS 2 TRAIN.BATCH_SIZE 4"
    assert main(["train", *command("source", f"{own} {short}")]) == 0
    assert main(["predict", "source", "--out", "classes.csv", *command("cuplot", own)]) == 0
    assert len(Path("classes.csv").read_text().splitlines()) == 31
