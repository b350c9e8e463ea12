"""The drift alarm, on digits and on random images with the spectrum of photographs."""

from functools import cache
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms.functional import gaussian_blur

from cuplot_plugin import adapt
from cuplot_plugin.monitoring.drift import DriftDetector
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.source_outputs import with_features
from tests.digits import CLEAN, IMAGES, LABELS, TRUTH, served, trained
from tests.shift.photos import noisy, photos
from tests.support import cifar100_test, needs_shared, small_model, tiny_net

USUAL = IMAGES[:256]


def watching(model, usual, **options):
    return adapt(model, "source", reference_images=usual, **options)


def alarms(tta, images, size=16):
    return [(tta(batch), tta.status().drifted)[1] for batch in images.split(size)]


@cache
def fresh_outputs():
    """Return a reference, and the outputs for 8,000 other images of its kind."""
    model, images = tiny_net(10), photos(8000, seed=1, side=16)
    reference = Reference.of(model, photos(256, side=16))
    with torch.no_grad():
        logits, features = with_features(model, images[:2])(images)
    return reference, reference.signatures(images), features, logits


def false_alarms(rate, count):
    (reference, *outputs), detector, states = fresh_outputs(), DriftDetector(rate), [False]
    for rows in torch.randint(len(outputs[0]), (count // 64, 64)):
        detector.update(*(values[rows] for values in outputs), reference)
        states.append(bool(detector.alarm_window))
    return sum(now and not before for before, now in pairwise(states))


def test_by_default_at_most_one_in_100_000_usual_images_raises_the_alarm():
    assert false_alarms(1e-5, 100_000) <= 1


def test_a_higher_rate_gives_more_alarms_and_still_keeps_its_bound():
    assert 0 < false_alarms(0.03, 20_000) <= 0.03 * 20_000


@pytest.mark.parametrize(
    ("shift", "words"),
    [
        (lambda x: x * 0.4, "darker"),
        (lambda x: x + 0.25, "brighter"),
        (lambda x: gaussian_blur(x, 7, 1.2), "blurred"),
        (noisy, "noisy"),
        (lambda x: x * torch.tensor([1.4, 1, 0.6]).view(3, 1, 1), "a colour cast"),
        (lambda x: 0.45 + 0.4 * (x - 0.45), "lower contrast"),
    ],
)
def test_a_drift_is_found_and_named_and_its_end_is_seen(shift, words):
    tta = watching(tiny_net(), photos(256))
    assert not any(alarms(tta, photos(128, seed=1)))
    assert any(alarms(tta, shift(photos(128, seed=2))))
    assert tta.status().changes[0] == words
    assert tta.status().drift_score > 1
    assert not alarms(tta, photos(128, seed=3))[-1]
    assert tta.status().changes == ()


def test_a_drift_that_only_the_model_shows_is_found():
    tta = watching(trained(), USUAL)
    assert alarms(tta, CLEAN[:128].flip(2))[-1]  # A mirror image has the same spectrum.
    assert tta.status().changes == ("unfamiliar content",)


@pytest.mark.parametrize("classes", [(0,), (1,), (8,), (4, 7), (0, 1, 2, 3, 4)])
def test_a_change_of_class_mix_alone_is_reported_as_that(classes):
    tta = watching(trained(), USUAL)
    assert not any(alarms(tta, CLEAN[:256]))
    assert tta.status().class_mix_changed is False
    assert not any(alarms(tta, IMAGES[256:][torch.isin(LABELS[256:], torch.tensor(classes))][:160]))
    assert tta.status().class_mix_changed is True


def test_a_drift_is_found_with_two_uneven_classes():
    model = trained().append(torch.nn.Linear(10, 2))
    model[-1].weight.data = torch.stack([torch.zeros(10), F.one_hot(torch.tensor(3), 10)])
    model[-1].bias.data = torch.tensor([1.5, 0])
    tta = adapt(model, reference_images=USUAL)
    assert not any(alarms(tta, CLEAN[:512]))
    assert ((model(CLEAN * 0.3).argmax(1) == 1) & (TRUTH == 3)).sum() < 10  # Most threes are lost.
    assert alarms(tta, CLEAN[512:576] * 0.3)[-1]


def test_a_still_scene_is_no_drift_and_a_covered_lens_is():
    tta = watching(trained(), USUAL)
    assert not any(alarms(tta, CLEAN[:40].repeat_interleave(16, 0), 64))
    assert not any(alarms(tta, CLEAN[:1].expand(512, -1, -1, -1), 64))
    assert alarms(tta, torch.zeros(256, 1, 8, 8), 64)[-1]


def test_the_alarm_does_not_depend_on_the_batch_size():
    stream = torch.cat([CLEAN[:64], CLEAN[64:128] * 0.5])
    one, many = (alarms(watching(trained(), USUAL), stream, size) for size in (1, 16))
    assert abs(one.index(True) - 16 * many.index(True) - 15) <= 32
    assert (any(one[:64]), one[-1], many[-1]) == (False, True, True)


def test_without_a_reference_drift_is_unknown_and_a_wrong_rate_is_refused():
    tta = adapt(trained())
    served(tta, CLEAN[:64])
    assert (tta.status().drifted, tta.status().changed_share) == (None, 0)
    assert watching(trained(), USUAL).status().drifted is False
    for rate in (0, 1, "5%", float("nan")):
        with pytest.raises(ValueError, match="false_alarm_rate"):
            watching(trained(), USUAL, false_alarm_rate=rate)


@needs_shared
def test_jpeg_is_found_on_real_images_against_a_reference_of_training_images():
    from cuplot_plugin.data.corruptions.registry import corrupt

    def tensor(pixels):
        return torch.tensor(pixels).movedim(3, 1) / 255

    images = cifar100_test()[0][:384]
    tta = watching(small_model(), tensor(cifar100_test("train")[0][:256]))
    assert not any(alarms(tta, tensor(images[:256]), 64))
    assert alarms(tta, tensor(corrupt(images[256:], "jpeg_compression", 5, 0, "cifar")), 64)[-1]
