"""cuplot_auto, on classifiers of scikit-learn's digits that are trained here in a second."""

import copy
import math
from functools import cache

import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cuplot_plugin import adapt
from cuplot_plugin.base.losses import crowding, entropy, scale_free_information
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.gradients.agreement import Agreement
from cuplot_plugin.parts.balance import outlook
from cuplot_plugin.parts.blend import BlendedStatistics
from cuplot_plugin.parts.input_filter import WidelyFiltered
from cuplot_plugin.parts.vigil import Vigil
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, cifar100_test, needs_shared, small_model, tiny_net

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
    return copy.deepcopy(_trained(norm))


def served(tta, images, size=64):
    return torch.cat([tta(batch) for batch in images.split(size)])


def error(logits, labels=TRUTH):
    return 100 * float((logits.argmax(1) != labels).float().mean())


def awake(norm="batch", **options):
    """In the middle of a shift, with a few images gathered."""
    tta = adapt(trained(norm), "cuplot_auto", **options)
    served(tta, FADED[:340])
    assert tta.status().learned
    return tta


@pytest.mark.parametrize("size", [1, 64, 200])
@pytest.mark.parametrize("norm", NORMS)
def test_a_shift_is_found_and_mended_at_any_batch_size(norm, size):
    tta = adapt(trained(norm), "cuplot_auto")
    assert error(served(tta, FADED, size)) < 0.8 * error(trained(norm)(FADED))
    assert tta.status().shift > 0.01
    assert tta.status().learned > 500


def test_small_batches_learn_what_one_large_batch_does():
    large, small = (adapt(trained(), "cuplot_auto") for _ in range(2))
    served(large, FADED[:256]), served(small, FADED[:256], 8)
    assert_same(small.model.state_dict(), large.model.state_dict())


@pytest.mark.parametrize("norm", NORMS)
def test_a_stream_continues_from_a_state_saved_during_a_shift_and_resets(norm, tmp_path):
    first, second = awake(norm), adapt(trained(norm), "cuplot_auto")
    new = second.state_dict()
    safetensors.torch.save_file(first.state_dict(), tmp_path / "state")
    second.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_same(served(second, FADED[340:], 20), served(first, FADED[340:], 20))
    assert_same(second.state_dict(), first.state_dict())
    first.reset()
    assert_same(first.state_dict(), new)


@pytest.mark.parametrize("options", [{"mixed_precision": True}, {"predict": "after"}], ids=str)
def test_it_mends_a_shift_in_its_other_modes(options):
    assert error(served(awake(**options), FADED)) < 0.7 * error(trained()(FADED))


@pytest.mark.filterwarnings("ignore:An update was skipped")
def test_an_overflow_during_a_shift_reaches_no_state():
    gain = [1]
    tta = adapt(Lambda(lambda m, x: m.net(x * gain[0]), net=trained()), "cuplot_auto")
    before = error(served(tta, FADED))
    gain[0] = 3e38
    tta(FADED[:64] * 100)
    gain[0] = 1
    assert all(value.isfinite().all() for value in tta.state_dict().values())
    assert error(served(tta, FADED)) <= before + 2


def test_what_is_no_image_is_adapted_without_the_filter():
    model = nn.Sequential(nn.Unflatten(1, (1, 8, 8)), trained())
    logits = served(adapt(model, "cuplot_auto", filter_rate=0), FADED.flatten(1))
    assert error(logits) < 0.7 * error(trained()(FADED))
    with pytest.raises(ValueError, match=r"CUPLOT_AUTO\.FILTER_RATE"):
        adapt(model, "cuplot_auto")(FADED[:2].flatten(1))


@pytest.mark.filterwarnings("ignore:Agreement takes", "ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_learn_as_plain_ones_do(reentrant):
    def forward(m, x):
        return checkpoint(m.net[3:], m.net[:3](x), use_reentrant=reentrant)

    hidden, plain = (adapt(m, "cuplot_auto") for m in (Lambda(forward, net=trained()), trained()))
    assert_close(served(hidden, FADED[:256]), served(plain, FADED[:256]), atol=1e-3, rtol=0)
    assert hidden.status().learned


def test_a_model_may_cast_its_own_input():
    tta = adapt(Lambda(lambda m, x: m.net(x.float()), net=trained()), "cuplot_auto")
    assert error(served(tta, FADED.double())) < 0.7 * error(trained()(FADED))


def test_episodes_that_are_too_small_to_judge_are_warned_of():
    with pytest.warns(UserWarning, match="fewer than 64 images"):
        adapt(trained(), "cuplot_auto", episodic=True)(FADED[:32])


def real_images(count, corruption=None, order=None):
    images, labels = cifar100_test("train")
    images, labels = images[45_000:], torch.tensor(labels[45_000:])  # the validation images
    rows = (torch.arange(5000) if order is None else order(labels))[:count]
    pixels = corrupt(images[rows], corruption, 5, seed=0) if corruption else images[rows]
    return torch.tensor(pixels).movedim(3, 1) / 255, labels[rows]


@needs_shared
def test_a_clean_stream_gets_the_sources_logits_also_after_a_shift():
    tta, (clean, _) = adapt(small_model(), "cuplot_auto"), real_images(1024)
    assert_same(served(tta, clean[:256]), served(small_model(), clean[:256]))
    assert (tta.status().learned, tta.status().shift < 0.01) == (0, True)
    blurred, labels = real_images(384, "gaussian_blur")
    assert error(served(tta, blurred), labels) < error(small_model()(blurred), labels) - 10
    assert_same(served(tta, clean)[-64:], small_model()(clean[-64:]))


@needs_shared
@pytest.mark.parametrize("corruption", [None, "spatter"])
def test_sorted_images_are_not_harmed(corruption):
    images, labels = real_images(384, corruption, lambda labels: labels.argsort(stable=True))
    source, norm_test, auto = (
        error(served(adapt(small_model(), name), images), labels)
        for name in ("source", "norm_test", "cuplot_auto")
    )
    assert norm_test > source + 15
    assert auto < source + 1


def believes(*probes):
    vigil = Vigil()
    for probe in probes:
        vigil.note(Agreement(*probe), 64)
    return vigil.beliefs.is_shifted


def test_a_belief_changes_on_evidence_alone():
    faint, plain, clean, silent = (0.012, 0.004), (0.05, 0.02), (0.001, 0.003), (0, 1)
    assert not believes(faint)
    assert believes(faint, faint)
    assert not believes((0.1, 0.15))  # a video: a few images, many times
    assert not believes(silent)
    assert believes(plain, silent)
    assert believes(plain, (-0.06, 0.03))
    assert not believes(plain, clean)


def test_probes_of_a_clean_stream_grow_rarer():
    vigil, probed = Vigil(), []
    for batch in range(16):
        if vigil.wants_probe(64):
            vigil.note(Agreement(0, 0.003), 64)
            probed.append(batch)
    assert probed == [0, 1, 3, 6, 10, 14]


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_skew_tells_balanced_classes_from_a_few(classes):
    def skews(present):
        labels = torch.randint(present, (40, 64), generator=torch.Generator().manual_seed(0))
        return torch.tensor([outlook(9.0 * F.one_hot(one, classes)).skew for one in labels])

    assert skews(classes).median() < 0
    assert skews(max(1, classes // 20)).min() > 1
    assert outlook(torch.full((4, classes), math.nan)).skew == math.inf


@pytest.mark.parametrize("share", [0.25, 1])
def test_blended_statistics_follow_their_definition_and_are_kept(share):
    layer = timm.layers.BatchNormAct2d(3).double().eval()
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1)
    x, statistics = batches(1, 200)[0].double().requires_grad_(), BlendedStatistics(layer)
    before = copy.deepcopy(layer.state_dict())
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    mean, variance = layer.running_mean.lerp(mean, share), layer.running_var.lerp(variance, share)
    normalised = (x.movedim(1, 3) - mean) / (variance + layer.eps).sqrt()
    expected = (normalised * layer.weight + layer.bias).relu().movedim(3, 1)
    with statistics.in_use(layer, share):
        output = layer(x)
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (output, expected)))
    with statistics.in_use(layer, None):
        assert_close(layer(x[:1]), expected[:1], atol=1e-3, rtol=0)
    assert_same(layer.state_dict(), before)


@pytest.mark.parametrize("shape", [(8, 5, 3), (8, 4, 5, 3)])
def test_blending_keeps_torchs_memory_layout(shape):
    layer = (nn.BatchNorm1d if len(shape) == 3 else nn.BatchNorm2d)(3).eval()
    for x in (torch.rand(shape).movedim(-1, 1), torch.rand(shape).transpose(-1, 1)):
        with BlendedStatistics(layer).in_use(layer, 0.5):
            blended = layer(x)
        assert blended.stride() == layer(x).stride()


def test_a_layer_that_is_called_twice_keeps_the_sources_statistics_for_small_batches():
    layer = nn.BatchNorm2d(3).eval()
    twice, statistics, x = nn.Sequential(layer, layer), BlendedStatistics(layer), batches(1)[0]
    with statistics.in_use(twice, 1):
        twice(x)
    with statistics.in_use(twice, None):
        kept = twice(x)
    assert_close(kept, twice(x))


def test_the_loss_has_shot_ims_gradient_but_for_its_part_along_the_logits():
    logits = torch.randn(6, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    (plain,) = torch.autograd.grad(entropy(logits).sum() + 6 * (mean * mean.log()).sum(), logits)
    along = F.normalize(logits - logits.mean(1, keepdim=True), dim=1)
    (ours,) = torch.autograd.grad(scale_free_information(logits).sum(), logits)
    assert_close(ours, plain - along * (plain * along).sum(1, keepdim=True), atol=1e-3, rtol=0)


def test_the_wide_filter_starts_as_nothing_and_can_undo_low_contrast_and_specks():
    images, wide = batches(1)[0], WidelyFiltered(nn.Identity(), torch.empty(0))
    assert_same(wide(images), images)
    mean = images.mean((2, 3), keepdim=True)
    wide.log_gains.data[:8] = math.log(4)
    assert_close(wide(mean + (images - mean) / 4), images)
    wide.log_gains.data[:8], wide.log_gains.data[10] = 0, -math.inf
    speckled = torch.zeros(1, 3, 8, 8)
    speckled[..., 3, 4] = 1
    assert not wide(speckled).any()


def test_any_method_can_learn_the_wide_filter():
    tta = adapt(tiny_net(), "tent", filter_lr=0.1, wide_filter=True)
    tta(batches(1)[0])
    assert_close(tta.model.log_gains.abs(), torch.full((11,), 0.095), atol=1e-3, rtol=0)


def test_the_record_has_each_domains_shift(run, monkeypatch):
    monkeypatch.setattr(
        "cuplot_plugin.methods.cuplot_auto.agreement", lambda *_: Agreement(1e-3, 0)
    )
    record, _, _ = run("cuplot_auto", "CUPLOT_AUTO.ENOUGH 8")
    assert [domain["shift"] for domain in record["domains"]] == [0.001, 0.001]
    assert "shift" not in run("tent")[0]["domains"][0]


def test_crowding_has_the_diversity_gradient_but_for_a_change_of_temperature():
    logits = torch.randn(6, 40, dtype=torch.float64).mul(3).requires_grad_()
    chances = logits.softmax(1)
    others = (chances.sum(0) - chances + 8 / 40).log().detach()
    plain, sharper, ours = (
        torch.autograd.grad(losses.sum(), logits, retain_graph=True)[0]
        for losses in (chances * others, entropy(logits), crowding(logits))
    )
    weight = (plain * logits).sum(1, keepdim=True) / (sharper * logits).sum(1, keepdim=True)
    assert_close(ours, plain - weight * sharper)


@pytest.mark.parametrize(("classes", "is_shifted"), [(100, True), (1000, False)])
def test_with_many_classes_a_shift_needs_a_second_opinion(classes, is_shifted, monkeypatch):
    opinions = iter([Agreement(0.05, 0.003), Agreement(0.008, 0.003)])
    module = "cuplot_plugin.methods.cuplot_auto"
    monkeypatch.setattr(f"{module}.agreement", lambda *_: next(opinions))
    tta = adapt(tiny_net(classes), "cuplot_auto")
    tta(batches(1, 64)[0])
    assert (tta._is_shifted, tta.status().shift) == (is_shifted, 0.05 if is_shifted else 0.004)
