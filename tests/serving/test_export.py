"""The plain model that a method exports."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import Adapter, adapt
from cuplot_plugin.serving.recent import RecentImages
from tests.digits import CLEAN, FADED, IMAGES, error, served, trained
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, seeded, tiny_net
from tests.variants import VARIANTS, after, assert_is_plain, build

NOT_PLAIN = ("lame", "tast", "tast_bn")
pytestmark = pytest.mark.filterwarnings("ignore:The export has the statistics of only")


@pytest.mark.parametrize("variant", sorted(NOT_PLAIN))
def test_a_method_without_a_plain_form_refuses_an_export(variant):
    with pytest.raises(ValueError, match=r"(neighbours|its batch).*predict\(\)"):
        after(build(variant), 1).export()


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in NOT_PLAIN])
def test_an_export_is_a_plain_copy_that_predicts_as_the_method(variant):
    tta, images = after(build(variant), 1), batches(1)[0]
    before, plain = tta.state_dict(), tta.export()
    assert_same(tta.state_dict(), before)
    assert_is_plain(plain)
    alone = torch.cat([plain(image[None]) for image in images])
    assert_close(alone, plain(images), atol=1e-4, rtol=0)
    if variant not in ("cotta", "flip"):  # which predict with other statistics
        assert_close(alone, tta.predict(images), atol=1e-3, rtol=0)
    after(tta)
    assert_close(plain(images), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "norm", "options"),
    [
        ("cuplot_auto", "batch", {}),
        ("cuplot_auto", "group", {"reference_images": IMAGES[:256]}),
        ("norm_test", "batch", {}),
        ("cuplot", "batch", {"filter_lr": 0.1, "flip": False}),
        ("tent", "batch", {"robust": True}),
    ],
)
def test_an_export_keeps_the_gain_one_image_at_a_time(name, norm, options):
    tta = adapt(trained(norm), name, **options)
    served(tta, FADED)
    exported = error(served(tta.export(), FADED, 1))
    assert exported <= error(served(tta, FADED)) + 1
    assert exported < error(trained(norm)(FADED)) - 3


def test_an_export_after_loading_asks_for_images():
    tta, images = adapt(tiny_net(), "tent"), batches(1, 32)[0]
    tta.load_state_dict(after(adapt(tiny_net(), "tent")).state_dict())
    with pytest.raises(ValueError, match=r"export\(images\)"):
        tta.export()
    assert_close(tta.export(images)(images), tta.predict(images), atol=1e-4, rtol=0)
    with pytest.warns(RuntimeWarning, match="only 1 images"):
        tta.export(images[:1])


def test_what_a_plain_model_cannot_do_is_refused():
    class Halved(Adapter):
        def predict_as_is(self, images):
            return super().predict_as_is(images) / 2

    with pytest.raises(ValueError, match="network_for_export"):
        adapt(tiny_net(), Halved).export()
    with pytest.raises(AttributeError, match=r"adapt\(model"):
        Halved(tiny_net()).export()
    shared = nn.BatchNorm2d(3)
    twice = nn.Sequential(shared, nn.ReLU(), shared, nn.Flatten(), nn.Linear(192, 5))
    with pytest.raises(ValueError, match="shared BatchNorm"):
        after(adapt(twice, "norm_test")).export()
    with pytest.raises(ValueError, match="not simply those of a layer"):
        after(adapt(Lambda(lambda m, x: m.net(x) * 2, net=tiny_net()), "t3a")).export()


@seeded
@given(st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_the_recent_images_are_the_latest(sizes):
    recent, every = RecentImages(), torch.arange(float(sum(sizes)))[:, None]
    for images in every.split(sizes):
        recent.add(images)
    assert_same(recent.latest(), every[-256:])
    assert_same(recent.like(every, 63), every[-63:])


def test_a_few_images_of_another_size_do_not_replace_the_recent_ones():
    recent, small, large = RecentImages(), torch.rand(40, 2), torch.rand(32, 3)
    recent.add(small), recent.add(large[:1])
    assert_same(recent.latest(), small)
    recent.add(large[1:])
    assert_same(recent.latest(), large)


def test_an_export_of_a_compiled_forward_is_a_copy():
    model, images = tiny_net(), batches(1)[0]
    model.forward = torch.compile(model.forward, backend="eager")
    tta = after(adapt(model, "tent"), 3)
    plain = tta.export()
    expected = plain(images)
    tta.unwrap()
    assert_same(plain(images), expected)


@pytest.mark.parametrize(("name", "norm"), [("tent", "batch"), ("tent", "group")])
def test_with_a_reference_clean_images_get_the_source_models_answers_also_after_a_restart(
    name, norm
):
    tta, restarted = (adapt(trained(norm), name, reference_images=IMAGES[:256]) for _ in range(2))
    served(tta, FADED[:320])
    restarted.load_state_dict(tta.state_dict())
    with pytest.raises(ValueError, match=r"export\(images\)"):
        restarted.export()
    for exported in (tta.export(), restarted.export(FADED[:256])):
        assert_is_plain(exported)
        assert_close(exported(CLEAN), trained(norm)(CLEAN))
        assert error(exported(FADED)) <= error(tta.predict(FADED)) + 1
    with pytest.warns(UserWarning, match="the export is the source model"):
        assert_close(tta.export(CLEAN[:128])(FADED), trained(norm)(FADED))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*reduce_range")
@pytest.mark.parametrize("version", [0, 1])  # The second has fused observers.
def test_the_observers_of_a_quantisation_aware_model_are_frozen_in_its_export(version):
    quantization = pytest.importorskip("torch.ao.quantization")
    model, (images, others) = tiny_net().train(), batches(2, 32)
    model.qconfig = quantization.get_default_qat_qconfig("fbgemm", version)
    quantization.prepare_qat(model, inplace=True)(images)
    tta = adapt(model, "norm_test")
    tta(images)
    before, exported = tta.state_dict(), tta.export()
    assert_same(tta.state_dict(), before)
    expected = exported(images)
    exported(9 * others)
    assert_same(exported(images), expected)
    assert_close(torch.export.export(exported, (images,)).module()(images), expected)
    model.apply(quantization.disable_observer)
    assert (tta.predict(images) - expected).abs().median() == 0
