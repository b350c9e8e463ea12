import numpy as np
import pytest
import torch
from torch import nn

from cuplot_plugin import adapt
from cuplot_plugin.data.corruptions.registry import corrupt
from tests.support import (
    GENERAL,
    QUICK,
    assert_same,
    batches,
    cifar100_test,
    needs_shared,
    small_model,
    tiny_net,
)


def test_without_caution_single_samples_add_up_to_the_statistics_of_them_all():
    layer = nn.BatchNorm2d(3).eval()
    layer.running_mean += 0.3
    layer.running_var *= 2
    tta = adapt(nn.Sequential(layer, nn.Flatten()), "norm_test", robust=True, caution=0)
    images = batches(1)[0]
    last = [tta(image[None]) for image in images][-1]
    expected = nn.functional.batch_norm(images, None, None, training=True, eps=1e-12)[-1:]
    torch.testing.assert_close(last, expected.flatten(1), rtol=0, atol=1e-4)
    assert layer.running_mean.tolist() == pytest.approx([0.3] * 3)


def test_a_shift_is_followed_as_far_as_imbalance_does_not_explain_it():
    # a = (3, 1) and (1, 3), b = a² − 1 = (8, 0) and (0, 8): shift = (4/5 + 16/32) / 2 = 0.65.
    model = nn.Sequential(nn.BatchNorm1d(2, eps=1e-12), nn.Linear(2, 2))
    model[1].weight.data, model[1].bias.data = torch.eye(2), torch.tensor([0.0, -100])
    tta = adapt(model, "norm_test", robust=True, caution=0.65)
    logits = tta(torch.tensor([[3.0, 1], [1, 3]]))
    # All are of one class, so imbalance = 0.5, and half of the shift is followed: a = 1, b = 2.
    assert logits[:, 0].tolist() == pytest.approx([2 / 2**0.5, 0], abs=1e-5)


@pytest.mark.parametrize("name", [name for name in GENERAL if name != "cuplot_auto"])
def test_a_method_learns_from_gathered_samples_as_from_a_batch(name):
    options = QUICK.get(name, {})
    plain, images = adapt(tiny_net(), name, **options), batches(1)[0]
    robust = adapt(tiny_net(), name, robust=True, gather=12, most_imbalance=1, **options)
    difficulty = torch.arange(12.0).flip(0)
    plain(images, difficulty)
    assert torch.cat(list(map(robust, images.split(2), difficulty.split(2)))).isfinite().all()
    assert_same(robust.model.state_dict(), plain.model.state_dict())


def test_samples_of_one_class_are_not_learned():
    model = tiny_net()
    model[-1].bias.data[0] = 100
    tta = adapt(model, "cuplot", robust=True, gather=12)
    for images in batches(3):
        tta(images)
    assert not model[1].bias.any()


def test_the_record_counts_the_samples_that_were_not_learned(run):
    record, _, log = run("cuplot_robust", "ROBUST.GATHER 16")
    assert record["unlearned_samples"] == 36  # 8 + 8, and 4 + 8 + 8; the last 4 are still gathered
    assert "36 samples were not learned" in log
    assert "does not use ROBUST.GATHER" in run("cuplot", "ROBUST.GATHER 16")[2]


@needs_shared
@pytest.mark.filterwarnings("ignore:Predictions have collapsed")
@pytest.mark.exhaustive
def test_sorted_real_images_are_not_harmed_and_a_corruption_is_corrected():
    images, labels = cifar100_test()
    chosen = np.argsort(labels[:600], kind="stable")
    clean, labels = images[chosen], torch.tensor(labels[chosen])

    def error(pixels, name, **options):
        tta = adapt(small_model(), name, channels_last=True, **options)
        stream = (torch.tensor(pixels).movedim(3, 1) / 255).split(8)
        return 100 * (torch.cat(list(map(tta, stream))).argmax(1) != labels).float().mean()

    blurred = corrupt(clean, "gaussian_blur", 5, seed=0)
    assert error(clean, "norm_test") > error(clean, "source") + 20
    assert error(clean, "cuplot", robust=True) < error(clean, "source") + 1
    assert error(blurred, "cuplot", robust=True) < error(blurred, "source") - 10


@pytest.mark.parametrize("name", ["norm_test", "cuplot"])
def test_a_large_varied_batch_is_treated_as_without_the_option(name):
    plain, robust = adapt(tiny_net(), name), adapt(tiny_net(), name, robust=True, most_imbalance=1)
    for images in batches(2, 64):
        assert_same(robust(images), plain(images))
    assert not torch.equal(robust(images[:63]), plain(images[:63]))


def test_a_filter_fades_while_nothing_is_learned():
    model = tiny_net()
    model[-1].bias.data[0] = 100
    tta = adapt(model, "cuplot", robust=True, gather=24, filter_lr=0.5)
    tta.model.log_gains.data.fill_(1)
    for images in batches(4):  # two lots are dropped
        tta(images)
    assert tta.model.log_gains.flatten().tolist() == pytest.approx([0.81] * 6)


@pytest.mark.parametrize("name", ["cuplot", "rmt"])
def test_it_cannot_be_episodic(name):
    with pytest.raises(ValueError, match=r"MODEL\.EPISODIC"):
        adapt(tiny_net(), name, robust=True, episodic=True)
