"""A deployed method: predict, export, unwrap, threads, failures, odd requests and states."""

import copy
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import Adapter, adapt
from cuplot_plugin.core.recent import Recent
from tests.gradients.oracle import Lambda
from tests.methods.test_auto import FADED, TRUTH, error, served, trained
from tests.support import GENERAL, QUICK, assert_same, batches, seeded, source_batches, tiny_net

VARIANTS = {name: (name, {}) for name in GENERAL} | {
    "filtered": ("cuplot", {"filter_lr": 0.3}),
    "with source": ("rmt", {"source": source_batches(), "num_samples_warm_up": 24}),
    "robust": ("tent", {"robust": True, "gather": 20, "most_imbalance": 1}),
    "flip": ("tent", {"flip_average": True}),
    "window": ("tent", {"window_length": 3}),
}
NOT_PLAIN = ("lame", "tast", "tast_bn")
pytestmark = pytest.mark.filterwarnings("ignore:The export has the statistics of only")


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture
def build(variant):
    name, options = VARIANTS[variant]
    return lambda model=None: adapt(model or tiny_net(), name, **options, **QUICK.get(name, {}))


def after(tta, count=2):
    for images in batches(count):
        tta(images)
    return tta


@pytest.mark.filterwarnings("ignore:The statistics of a batch")
@pytest.mark.parametrize("count", [0, 2])
def test_predict_changes_nothing(build, count):
    tta, images = after(build(), count), batches(1, seed=5)[0]
    before = tta.state_dict(), tta.status()
    assert_same(tta.predict(images), tta.predict(images))
    assert tta.predict(images[:1]).isfinite().all()
    assert_same(tta.state_dict(), before[0])
    assert tta.status() == before[1]
    assert_same(tta(images), after(build(), count)(images))


@pytest.mark.parametrize(
    ("options", "size"), [({}, 12), ({"flip_average": True}, 12), ({"window_length": 5}, 1)]
)
def test_predict_gives_what_the_next_call_predicts_before_it_learns(options, size):
    tta, (*earlier, images) = adapt(tiny_net(), "tent", lr=0.1, **options), batches(8, size)
    for batch in earlier:
        tta(batch)
    assert_close(tta.predict(images), tta(images))


def test_predict_takes_one_image_with_the_statistics_of_recent_ones():
    tta = adapt(trained(), "norm_test")
    in_batches = error(served(tta, FADED))
    assert error(served(tta.predict, FADED, 1)) < in_batches + 1


def assert_is_plain(model):
    for module in model.modules():
        assert not any([module.training, module._forward_pre_hooks, module._forward_hooks])


def test_an_export_is_a_plain_copy_that_predicts_as_the_method(build, variant):
    tta, images = after(build(), 1), batches(1)[0]
    if variant in NOT_PLAIN:
        with pytest.raises(ValueError, match=r"(neighbours|its batch).*predict\(\)"):
            tta.export()
        return
    before, plain = tta.state_dict(), tta.export()
    assert_same(tta.state_dict(), before)
    assert_is_plain(plain)
    alone = torch.cat([plain(image[None]) for image in images])
    assert_close(alone, plain(images), atol=1e-4, rtol=0)
    if variant not in ("cotta", "flip", "cuplot_auto"):  # which predict with other statistics
        assert_close(alone, tta.predict(images), atol=1e-3, rtol=0)
    after(tta)
    assert_close(plain(images), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "norm", "options"),
    [
        ("cuplot_auto", "batch", {}),
        ("cuplot_auto", "group", {}),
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
    recent, every = Recent(), torch.arange(float(sum(sizes)))[:, None]
    for images in every.split(sizes):
        recent.add(images)
    assert_same(recent.images, every[-256:])
    assert_same(recent.like(every, 63), every[-63:])


def test_a_few_images_of_another_size_do_not_replace_the_recent_ones():
    recent, small, large = Recent(), torch.rand(40, 2), torch.rand(32, 3)
    recent.add(small), recent.add(large[:1])
    assert_same(recent.images, small)
    recent.add(large[1:])
    assert_same(recent.images, large)


def test_an_export_after_a_batch_of_one_class_warns_or_takes_other_images():
    tta = adapt(trained(), "cuplot_auto")
    adapted = error(served(tta, FADED))
    for _ in range(4):
        tta(FADED[TRUTH == 3][:64])
    before = tta.state_dict()
    with pytest.warns(UserWarning, match=r"few classes.*export\(images\)"):
        tta.export()
    assert error(tta.export(FADED[:256])(FADED)) < adapted + 1
    assert_same(tta.state_dict(), before)


def test_an_export_of_a_compiled_forward_is_a_copy():
    model, images = tiny_net(), batches(1)[0]
    model.forward = torch.compile(model.forward, backend="eager")
    tta = after(adapt(model, "tent"), 3)
    plain = tta.export()
    expected = plain(images)
    tta.unwrap()
    assert_same(plain(images), expected)


def description(model):
    """All that a module holds, with tensors by their identity and their flags."""
    tensors = [*model.parameters(), *model.buffers()]
    flags = [(id(t), t.requires_grad, t.dtype, t.stride(), id(t.grad)) for t in tensors]
    return flags, [repr(vars(module)) for module in model.modules()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_unwrap_gives_back_exactly_what_was_given(build, dtype):
    model = tiny_net().to(dtype).train()
    model[1].eval().bias.requires_grad_(False)
    model[0].weight.grad = torch.ones_like(model[0].weight)
    handle = model[4].register_forward_pre_hook(lambda *_: None)
    before, weights = description(model), copy.deepcopy(model.state_dict())
    tta = after(build(model))
    assert tta.unwrap() is model
    assert description(model) == before
    assert_same(model.state_dict(), weights)
    handle.remove()
    assert_is_plain(model.eval())
    for call in (lambda: tta(batches(1)[0]), tta.reset, tta.export, tta.unwrap):
        with pytest.raises(ValueError, match="Call adapt again"):
            call()


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_an_unwrapped_model_is_scripted_and_takes_one_image():
    image, wrapped = batches(1, 1)[0], nn.DataParallel(tiny_net())
    assert after(adapt(wrapped, "tent")).unwrap() is wrapped
    assert_same(torch.jit.script(wrapped.module)(image), tiny_net()(image))


def test_a_model_that_is_refused_is_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm1d(3, affine=False), nn.Linear(3, 2))
    before = description(model)
    with pytest.raises(ValueError, match="nothing to adapt"):
        adapt(model, "tent")
    assert description(model) == before


def test_calls_from_threads_take_turns():
    images, shared, alone = batches(1)[0], adapt(tiny_net()), adapt(tiny_net())
    calls = [shared, shared.predict, shared, lambda _: shared.state_dict()] * 4
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda call: call(images), calls))
    for _ in range(8):
        alone(images)
    assert_same(shared.state_dict(), alone.state_dict())


def test_compiling_goes_on_elsewhere_during_a_call():
    graphs = []

    def forward(m, x):
        double = torch.compile(lambda y: y * 2, backend=lambda g, _: graphs.append(g) or g)
        with ThreadPoolExecutor(1) as other:
            other.submit(double, torch.ones(2)).result()
        return m.net(x)

    torch.compiler.reset()
    adapt(Lambda(forward, net=tiny_net()), "source")(batches(1)[0])
    assert graphs


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda tta: pickle.load(io.BytesIO(pickle.dumps(tta)))]
)
def test_a_copy_of_a_method_goes_its_own_way(duplicate):
    first = after(adapt(tiny_net(), "tent"))
    second = after(duplicate(first))
    assert_same(second.state_dict(), after(first).state_dict())
    assert_same(second.unwrap().state_dict(), tiny_net().state_dict())
    assert_same(after(first).status().seen, 72)


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_batch_that_fails_at_its_very_end_changes_nothing(build, earlier, monkeypatch):
    tta, spared = after(build(), earlier), after(build(), earlier)
    with monkeypatch.context() as patch:
        patch.setattr(tta._watch, "see", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tta(batches(1, seed=7)[0])
    assert_same(tta.state_dict(), spared.state_dict())
    assert tta.status() == spared.status()
    assert_same(after(tta).state_dict(), after(spared).state_dict())


class Normalising(nn.Module):
    def __init__(self, white=1):
        super().__init__()
        self.white, self.net = white, tiny_net()

    def forward(self, images):
        return self.net((images / self.white - 0.5) / 0.25)


@pytest.mark.parametrize(
    ("spoil", "earlier", "message"),
    [
        (lambda x: (x * 255).byte(), 0, "uint8.*Divide it by 255"),
        (lambda x: (x * 255).byte(), 1, "uint8.*Divide it by 255"),
        (lambda x: x * 255, 1, "values up to 255, where earlier ones were near"),
        (lambda x: x.movedim(1, 3), 0, r"NHWC.*permute\(0, 3, 1, 2\)"),
        (lambda x: x.movedim(1, 3), 1, "NHWC"),
        (lambda x: x[:, :2], 1, r"earlier ones, \(3, 8, 8\)|RGB or grey"),
    ],
)
@pytest.mark.parametrize("name", ["source", "cuplot", "cuplot_auto", "rmt"])
def test_a_bad_request_is_named_and_costs_nothing(name, spoil, earlier, message):
    tta = after(adapt(Normalising(), name), earlier)
    before = tta.state_dict()
    for call in (tta, tta.predict):
        with pytest.raises(ValueError, match=message):
            call(spoil(batches(1)[0]))
    assert_same(tta.state_dict(), before)


def test_a_model_that_scales_bytes_itself_takes_them():
    pixels = (batches(1)[0] * 255).byte()
    assert_same(adapt(Normalising(255), "tent")(pixels), adapt(Normalising(), "tent")(pixels / 255))


def test_a_model_for_0_to_255_takes_bytes_and_floats_after_a_dark_batch():
    pixels = (batches(1)[0] * 255).byte()
    tta = adapt(Lambda(lambda m, x: m.net(x.float() - 120), net=tiny_net()), "tent")
    for images in ((pixels % 4).float(), pixels.float(), pixels):
        assert tta(images).isfinite().all()


def test_float64_and_a_model_from_inference_mode_give_the_plain_result(build):
    with torch.inference_mode():
        model = tiny_net()
    odd, plain = build(model), build()
    for images in batches(2):
        assert_same(odd(images.double()), plain(images))
    odd.reset()
    assert odd.unwrap()[0].weight.is_inference()


@pytest.mark.filterwarnings("ignore:The statistics of a batch")
def test_a_new_resolution_starts_a_new_window():
    used, new = (adapt(tiny_net(), "norm_test", window_length=4) for _ in range(2))
    for image in batches(3, 1):
        used(image)
    for image in torch.rand(5, 1, 3, 12, 12):
        assert_same(used(image), new(image))


def test_a_state_knows_its_method_and_its_source_weights():
    state = after(adapt(tiny_net(), "tent")).state_dict()
    with pytest.raises(ValueError, match="saved by tent, and this is deyo"):
        adapt(tiny_net(), "deyo").load_state_dict(state)
    other = adapt(tiny_net(seed=1), "tent")
    with pytest.raises(ValueError, match=r"other weights.*strict=False"):
        other.load_state_dict(state)
    for tta, strict in ((other, False), (adapt(tiny_net(), "tent_curriculum"), True)):
        tta.load_state_dict(state, strict)
        assert_same(tta.model[1].bias, state["model.1.bias"])


def test_a_large_bank_is_stored_without_its_empty_slots():
    first, second = (adapt(tiny_net(200), teacher=False) for _ in range(2))
    state = after(first).state_dict()
    assert state["_bank.features"].shape == (200 + 24, 32)
    second.load_state_dict(state)
    assert_same(second._bank.features, first._bank.features)
    assert_same(after(second).state_dict(), after(first).state_dict())


def test_a_config_gives_the_method_and_its_options_under_any_keywords(tmp_path):
    (tmp_path / "mine.yaml").write_text("_BASE_: folder/deyo.yaml\nOPTIM: {LR: 0.02, BETA: 0.5}")
    with warnings.catch_warnings(action="error"):
        tuned = adapt(tiny_net(), config=tmp_path / "mine.yaml", lr=0.1)
        shipped = adapt(tiny_net(), config="cifar100_c/cuplot.yaml")
    by_hand = adapt(tiny_net(), "deyo", lr=0.1, beta=0.5, channels_last=True)
    assert_same(after(tuned).state_dict(), after(by_hand).state_dict())
    assert shipped.setting("LAYERS.FILTER_LR") == 0.15
    with pytest.raises(ValueError, match="Pass one of them"):
        adapt(tiny_net(), "tent", config="folder/tent.yaml")
    with pytest.raises(ValueError, match="source=None"):
        adapt(tiny_net(), config="cifar100_c/rmt.yaml")
    assert after(adapt(tiny_net(), config="cifar100_c/rmt.yaml", source=None)).status().learned
