"""A deployed method: predict, unwrap, threads, failures, odd requests and states."""

import copy
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.methods.test_auto import FADED, error, served, trained
from tests.methods.variants import after, assert_is_plain, build, every_variant
from tests.support import assert_same, batches, tiny_net


@pytest.mark.filterwarnings("ignore:The statistics of a batch")
@pytest.mark.parametrize("count", [0, 2])
@every_variant
def test_predict_changes_nothing(variant, count):
    tta, images = after(build(variant), count), batches(1, seed=5)[0]
    before = tta.state_dict(), tta.status()
    assert_same(tta.predict(images), tta.predict(images))
    assert tta.predict(images[:1]).isfinite().all()
    assert_same(tta.state_dict(), before[0])
    assert tta.status() == before[1]
    assert_same(tta(images), after(build(variant), count)(images))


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


def description(model):
    """All that a module holds, with tensors by their identity and their flags."""
    tensors = [*model.parameters(), *model.buffers()]
    flags = [(id(t), t.requires_grad, t.dtype, t.stride(), id(t.grad)) for t in tensors]
    return flags, [repr(vars(module)) for module in model.modules()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@every_variant
def test_unwrap_gives_back_exactly_what_was_given(variant, dtype):
    model = tiny_net().to(dtype).train()
    model[1].eval().bias.requires_grad_(False)
    model[0].weight.grad = torch.ones_like(model[0].weight)
    handle = model[4].register_forward_pre_hook(lambda *_: None)
    before, weights = description(model), copy.deepcopy(model.state_dict())
    tta = after(build(variant, model))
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
@every_variant
def test_a_batch_that_fails_at_its_very_end_changes_nothing(variant, earlier, monkeypatch):
    tta, spared = after(build(variant), earlier), after(build(variant), earlier)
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


@every_variant
def test_float64_and_a_model_from_inference_mode_give_the_plain_result(variant):
    with torch.inference_mode():
        model = tiny_net()
    odd, plain = build(variant, model), build(variant)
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
