"""cuplot_auto, mostly on small classifiers of digits."""

import itertools

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cuplot_plugin import adapt
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.gradients.agreement import Agreement
from cuplot_plugin.methods.cuplot_auto.detector import ShiftDetector
from tests.digits import FADED, NORMS, error, served, trained
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, cifar100_test, needs_shared, small_model, tiny_net


def in_mid_shift(norm="batch", **options):
    """Return the method in the middle of a shift, with a few images gathered."""
    tta = adapt(trained(norm), "cuplot_auto", **options)
    served(tta, FADED[:340])
    assert tta.status().learned
    return tta


@pytest.mark.parametrize("size", [1, 64, 200])
@pytest.mark.parametrize("norm", NORMS)
def test_a_shift_is_found_and_corrected_at_any_batch_size(norm, size):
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
    first, second = in_mid_shift(norm), adapt(trained(norm), "cuplot_auto")
    new = second.state_dict()
    safetensors.torch.save_file(first.state_dict(), tmp_path / "state")
    second.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_same(served(second, FADED[340:], 20), served(first, FADED[340:], 20))
    assert_same(second.state_dict(), first.state_dict())
    first.reset()
    assert_same(first.state_dict(), new)


@pytest.mark.parametrize("options", [{"mixed_precision": True}, {"predict": "after"}], ids=str)
def test_it_corrects_a_shift_in_its_other_modes(options):
    assert error(served(in_mid_shift(**options), FADED)) < 0.7 * error(trained()(FADED))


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


@pytest.mark.filterwarnings("ignore:None of the inputs")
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


def finds_a_shift(*probes):
    detector = ShiftDetector()
    for probe in probes:
        detector.update(Agreement(*probe), 64)
    return detector.state.is_shifted


def test_the_verdict_changes_on_evidence_alone():
    faint, plain, clean, silent = (0.012, 0.004), (0.05, 0.02), (0.001, 0.003), (0, 1)
    assert not finds_a_shift(faint)
    assert finds_a_shift(faint, faint)
    assert not finds_a_shift((0.1, 0.15))  # a video: a few images, many times
    assert not finds_a_shift(silent)
    assert finds_a_shift(plain, silent)
    assert finds_a_shift(plain, (-0.06, 0.03))
    assert not finds_a_shift(plain, clean)


def test_probes_of_a_clean_stream_grow_rarer():
    detector, probed = ShiftDetector(), []
    for batch in range(16):
        if detector.is_probe_due(64):
            detector.update(Agreement(0, 0.003), 64)
            probed.append(batch)
    assert probed == [0, 1, 3, 6, 10, 14]


def test_the_record_has_each_domains_shift(run, monkeypatch):
    monkeypatch.setattr(
        "cuplot_plugin.methods.cuplot_auto.method.agreement", lambda *_: Agreement(1e-3, 0)
    )
    record, _, _ = run("cuplot_auto", "CUPLOT_AUTO.ENOUGH 8")
    assert [domain["shift"] for domain in record["domains"]] == [0.001, 0.001]
    assert "shift" not in run("tent")[0]["domains"][0]


@pytest.mark.parametrize(("classes", "is_shifted"), [(100, True), (1000, False)])
def test_with_many_classes_a_shift_needs_a_second_opinion(classes, is_shifted, monkeypatch):
    opinions = itertools.cycle([Agreement(0.05, 0.003), Agreement(0.008, 0.003)])
    module = "cuplot_plugin.methods.cuplot_auto.method"
    monkeypatch.setattr(f"{module}.agreement", lambda *_: next(opinions))
    tta = adapt(tiny_net(classes), "cuplot_auto")
    tta(batches(1, 64)[0])
    assert tta.status().shift == (0.05 if is_shifted else 0.004)
    assert (tta.status().learned > 0) == is_shifted
