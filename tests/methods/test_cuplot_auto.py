"""cuplot_auto, mostly on small classifiers of digits, which look nothing like photographs."""

from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cuplot_plugin import adapt
from cuplot_plugin.blocks import entropy
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.methods.cuplot_auto.learning import Learning
from cuplot_plugin.methods.cuplot_auto.trial import Choice, Trial
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import Router
from tests.digits import CLEAN, FADED, IMAGES, NORMS, TRUTH, error, served, trained
from tests.gradients.oracle import Lambda
from tests.support import assert_same, cifar100_test, needs_shared, small_model, tiny_net
from tests.variants import assert_is_plain

USUAL, DARK = IMAGES[:256], CLEAN * 0.2
with_and_without = pytest.mark.parametrize("usual", [USUAL, None], ids=["reference", "none"])


def in_mid_shift(norm="batch", usual=USUAL, **options):
    """Return the method in the middle of a shift, with some gradients gathered."""
    tta = adapt(trained(norm), reference_images=usual, **options)
    served(tta, DARK[:340])
    assert tta.status().learned > 250
    return tta


@with_and_without
@pytest.mark.parametrize(("norm", "size"), [("batch", 1), ("batch", 200), ("group", 8)])
def test_a_shift_is_corrected_at_any_batch_size(norm, size, usual):
    tta, dark, truth = adapt(trained(norm), reference_images=usual), DARK[:400], TRUTH[:400]
    assert error(served(tta, dark, size), truth) < 0.7 * error(trained(norm)(dark), truth)
    assert tta.status().shift > 0


def test_without_a_reference_alignment_works_where_restoration_does_harm():
    tta = adapt(trained())
    assert error(served(tta, FADED)) < 0.5 * error(trained()(FADED))
    assert not tta.state_dict()["_corrections.0.shift"].any()


@with_and_without
@pytest.mark.parametrize("norm", NORMS)
def test_clean_images_get_the_sources_logits(norm, usual):
    tta = adapt(trained(norm), reference_images=usual)
    assert_close(served(tta, CLEAN), trained(norm)(CLEAN))
    assert (tta.status().learned, tta.status().shift) == (0, 0)


@pytest.mark.parametrize("size", [1, 8])
def test_the_very_first_images_after_a_shift_get_the_sources_logits(size):
    assert_close(served(in_mid_shift(), CLEAN[:64], size), trained()(CLEAN[:64]))


def test_the_model_itself_is_never_changed():
    tta = in_mid_shift()
    assert tta.state_dict()["_corrections.0.offsets"].any()
    assert_same(tta.model.state_dict(), trained().state_dict())


def test_no_pass_is_larger_than_the_users_batch():
    model, sizes = trained(), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    tta = adapt(model, reference_images=USUAL)
    served(tta, DARK[:126], 63), served(tta, DARK[126:], 8)
    assert max(sizes) == 63
    assert tta.status().learned > 700


def test_with_both_rates_at_zero_no_gradient_is_taken():
    tta = in_mid_shift(norm_rate=0, filter_rate=0)
    assert error(served(tta, DARK)) < 0.5 * error(trained()(DARK))
    assert not any(parameter.requires_grad for parameter in tta.model.parameters())
    assert not [key for key in tta.state_dict() if key.startswith("_updater")]


def test_one_class_stops_the_learning():
    tta = in_mid_shift()
    served(tta, DARK[340:384])
    steps = tta.state_dict()["_updater.extra_0.step"]
    for _ in range(3):
        tta(DARK[TRUTH == 3][:64])
    assert tta.state_dict()["_updater.extra_0.step"] == steps


def test_the_loss_has_shot_ims_gradient_but_for_its_part_along_the_logits():
    logits = torch.randn(6, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    (plain,) = torch.autograd.grad(entropy(logits).sum() + 6 * (mean * mean.log()).sum(), logits)
    along = F.normalize(logits - logits.mean(1, keepdim=True), dim=1)
    losses = Learning().losses(logits, torch.ones(6), Reference(), enough=6)
    (ours,) = torch.autograd.grad(losses.sum(), logits)
    assert_close(ours, plain - along * (plain * along).sum(1, keepdim=True), atol=1e-3, rtol=0)


def rare_class_model():
    """Return a model that tells the digit 0, a tenth of the images, from all others."""

    def forward(m, x):
        logits = m.net(x)
        return torch.stack([logits[:, 1:].logsumexp(1), logits[:, 0]], 1)

    return Lambda(forward, net=trained())


@pytest.mark.filterwarnings("ignore:Predictions have collapsed")
def test_with_two_classes_it_needs_a_reference_and_then_finds_the_rare_class_again():
    blind, source = adapt(rare_class_model()), rare_class_model()(DARK)
    with pytest.warns(UserWarning, match="unless it has a reference"):
        assert_close(served(blind, DARK), source)
    assert blind.status().shift is None
    logits = served(adapt(rare_class_model(), reference_images=USUAL), DARK)
    assert source.argmax(1)[TRUTH == 0].float().mean() < 0.5
    assert logits.argmax(1)[TRUTH == 0].float().mean() > 0.85
    assert logits.argmax(1)[TRUTH != 0].float().mean() < 0.02


@pytest.mark.parametrize(
    ("before", "after", "is_accepted"),
    [(6, 6, True), (1, 6, True), (30, 6, True), (6, 58, False), (9, 6, False)],
)
def test_with_two_classes_confidence_is_no_proof_against_the_class_mix(before, after, is_accepted):
    def predicting_rare(count):
        return F.one_hot((torch.arange(64) < count).long()).float()

    trial, reference = Trial(), Reference.of(rare_class_model(), USUAL)
    source, corrected = predicting_rare(before), 9 * predicting_rare(after)
    trial.count += 64
    trial.count_classes(Choice.RESTORED, corrected, torch.ones(64), reference)
    trial.judge(torch.stack([source, corrected, source]), torch.ones(64), reference)
    assert trial.choice == (Choice.RESTORED if is_accepted else Choice.SOURCE)


@with_and_without
@pytest.mark.parametrize("norm", NORMS)
def test_a_stream_continues_from_a_state_saved_during_a_shift_and_resets(norm, usual, tmp_path):
    first, second = in_mid_shift(norm, usual), adapt(trained(norm))
    safetensors.torch.save_file(first.state_dict(), tmp_path / "state")
    second.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_same(served(second, DARK[340:], 20), served(first, DARK[340:], 20))
    assert_same(second.state_dict(), first.state_dict())
    first.reset()
    assert_same(first.state_dict(), adapt(trained(norm), reference_images=usual).state_dict())


@with_and_without
def test_an_export_routes_as_the_method_does_also_after_a_restart(usual):
    tta, mixed = adapt(trained()), torch.cat([DARK[:32], CLEAN[:32]])
    tta.load_state_dict(in_mid_shift(usual=usual).state_dict())
    exported = tta.export()
    assert_is_plain(exported)
    assert_close(exported(mixed), tta.predict(mixed), atol=1e-4, rtol=0)
    assert error(exported(DARK)) < 0.5 * error(trained()(DARK))
    assert error(exported(CLEAN)) <= error(trained()(CLEAN)) + 1


@pytest.mark.parametrize(
    "options", [{"mixed_precision": True}, {"predict": "after"}, {"episodic": True}], ids=str
)
def test_it_corrects_a_shift_in_its_other_modes(options):
    assert error(served(in_mid_shift(**options), DARK)) < 0.5 * error(trained()(DARK))


@pytest.mark.filterwarnings("ignore:An update was skipped")
@pytest.mark.parametrize("images_before", [32, 320], ids=["in the trial", "while it learns"])
def test_an_overflow_during_a_shift_reaches_no_state(images_before):
    gain = [1]
    tta = adapt(
        Lambda(lambda m, x: m.net(x * gain[0] * gain[0]), net=trained()), reference_images=USUAL
    )
    served(tta, DARK[:images_before])
    gain[0] = 3e38
    tta(DARK[320:352])
    gain[0] = 1
    assert all(value.isfinite().all() for value in tta.state_dict().values())
    assert error(served(tta, DARK)) < 0.5 * error(trained()(DARK))


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (4.4, -2)])
def test_a_blank_first_frame_does_not_fix_the_scale_of_the_pixels(scale, offset):
    def model():
        return Lambda(lambda m, x: m.net((x - offset) / scale), net=trained("group"))

    tta, dark = adapt(model()), DARK * scale + offset
    tta(torch.zeros(1, 1, 8, 8))
    assert error(served(tta, dark)) < 0.6 * error(model()(dark))


@pytest.mark.parametrize("options", [{"robust": True}, {"window_length": 64}], ids=str)
def test_the_modes_for_tiny_batches_are_not_needed_and_not_used(options):
    with pytest.warns(UserWarning, match="does not use"):
        tta = adapt(trained(), reference_images=USUAL, **options)
    assert error(served(tta, DARK, 8)) < 0.5 * error(trained()(DARK))


def test_an_export_has_every_proven_domain_and_the_models_type_of_output():
    model = Lambda(lambda m, x: SimpleNamespace(logits=m.net(x)), net=trained())
    tta = adapt(model, reference_images=USUAL)
    served(tta, DARK[:128]), served(tta, CLEAN[:256] * 0.5 + 0.5)
    mixed = torch.cat([DARK[:32], CLEAN[:32] * 0.5 + 0.5, CLEAN[:32]])
    exported = tta.export()
    assert len(exported.by_domain) == 2
    assert_close(exported(mixed).logits, tta.predict(mixed), atol=1e-4, rtol=0)


def test_what_is_no_image_is_aligned():
    model = nn.Sequential(nn.Unflatten(1, (1, 8, 8)), trained())
    assert error(served(adapt(model), FADED.flatten(1))) < 0.6 * error(trained()(FADED))


def test_a_model_without_normalisation_layers_gets_restoration():
    model = trained()
    for first in (0, 3):
        model[first] = nn.utils.fuse_conv_bn_eval(model[first], model[first + 1])
        model[first + 1] = nn.Identity()
    unadapted = error(model(DARK))
    assert error(served(adapt(model, reference_images=USUAL), DARK)) < 0.5 * unadapted


def test_a_model_that_stores_no_statistics_gets_whole_batches():
    model, sizes = trained(), set()
    model[4].running_mean = model[4].running_var = None
    tta = adapt(model, reference_images=USUAL)
    tta(DARK[:64])
    model.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    tta(torch.cat([DARK[64:127], CLEAN[:1]]))
    assert sizes == {64}


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_learn_as_plain_ones_do(reentrant):
    def forward(m, x):
        return checkpoint(m.net[3:], m.net[:3](x), use_reentrant=reentrant)

    models = Lambda(forward, net=trained()), trained()
    hidden, plain = (adapt(model, reference_images=USUAL) for model in models)
    assert_close(served(hidden, DARK[:256]), served(plain, DARK[:256]), atol=1e-3, rtol=0)
    assert hidden.state_dict()["_corrections.0.filter.log_gains"].any()


def test_a_model_may_cast_its_own_input():
    tta = adapt(Lambda(lambda m, x: m.net(x.float()), net=trained()))
    assert error(served(tta, DARK.double())) < 0.5 * error(trained()(DARK))


def real_images(count, corruption=None, order=None):
    images, labels = cifar100_test("train")
    images, labels = images[45_000:], torch.tensor(labels[45_000:])  # the validation images
    rows = (torch.arange(5000) if order is None else order(labels))[:count]
    pixels = corrupt(images[rows], corruption, 5, seed=0) if corruption else images[rows]
    return torch.tensor(pixels).movedim(3, 1) / 255, labels[rows]


@needs_shared
def test_photographs_are_restored_without_a_reference_and_left_alone_after_the_shift():
    tta, (clean, _) = adapt(small_model()), real_images(128)
    blurred, labels = real_images(256, "gaussian_blur")
    assert error(served(tta, blurred), labels) < error(small_model()(blurred), labels) - 20
    is_changed = served(tta, clean, 8).argmax(1) != small_model()(clean).argmax(1)
    assert is_changed.sum() <= 3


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


def test_a_record_has_each_domains_shift_and_declares_a_reference(run):
    without = run("cuplot_auto")[0]
    assert ["shift" in domain for domain in without["domains"]] == [True, True]
    assert (without["used_source_data"], without["source"]) == (False, None)
    for method, words in (("cuplot_auto", ""), ("tent", "TEST.RESTORE true")):
        record, _, log = run(method, f"SOURCE.DIR source SOURCE.REFERENCE 20 {words}")
        assert (record["used_source_data"], record["source"]["samples"]) == (True, 20)
        assert record["settings"]["SOURCE.REFERENCE"] == 20
        assert "its reference is 20 source images" in log
    record, _, log = run("tent", "SOURCE.DIR source SOURCE.REFERENCE 20")
    assert (record["used_source_data"], "shift" in record["domains"][0]) == (False, False)
    assert "does not use SOURCE.REFERENCE" in log


def test_one_shift_that_looks_like_many_beside_a_grey_reference_keeps_its_domains():
    usual, clean = (F.interpolate(x, 16).expand(-1, 3, -1, -1) for x in (USUAL, CLEAN))
    tinted = clean * torch.tensor([0.3, 0.24, 0.15]).view(3, 1, 1) + 0.02 * torch.randn(clean.shape)
    router, reference, founded = Router(), Reference.of(tiny_net(), usual), []
    for images in tinted.clamp(0, 1).split(8):
        founded += router.update(images, reference).founded
    assert 4 < len(founded) <= 10  # They do not keep pushing each other out.
