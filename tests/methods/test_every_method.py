"""What holds for every registered method."""

import ast
import gc
import inspect
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from cuplot_plugin import Method, adapt
from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.base.status import MONITOR_PREFIX
from tests.gradients.oracle import Lambda
from tests.support import (
    GENERAL,
    GENERAL_AND_HOOKED,
    QUICK,
    ROOT,
    assert_same,
    batches,
    run_stream,
    source_batches,
    tiny_net,
)


class Minimal(Method):
    def loss_calculation(self, stage):
        return stage.logits.sum()


@pytest.mark.parametrize("name", METHODS.shipped)
def test_a_shipped_method_is_found_by_its_name_and_uses_only_the_public_contract(name):
    path = Path(inspect.getfile(METHODS.shipped[name]))
    assert path.relative_to(ROOT / "cuplot_plugin" / "methods").parts[0] in (name, f"{name}.py")
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    of_the_core = set(dir(Minimal(tiny_net()))) - set(dir(nn.Module()))
    assert [one for one in used & of_the_core if one.startswith("_")] == []
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert not [module for module in modules if module.startswith("cuplot_plugin.core")]


ROBUST = {"robust": True, "gather": 20, "most_imbalance": 1}
RECIPE = {"entropy": 1, "diversity": 2, "class_prior": True, "pull": 0.1}
RECIPE |= {"filter_lr": 0.1, "filter_every_stage": True}
VARIANTS = {name: (name, {}) for name in GENERAL_AND_HOOKED} | {
    "cuplot without teacher": ("cuplot", {"teacher": False}),
    "cuplot, random, SGD": ("cuplot", {"criterion": "random", "optim_method": "SGD", "steps": 2}),
    "cuplot, bf16": ("cuplot", {"mixed_precision": True, "channels_last": True}),
    "cuplot, filtered": ("cuplot", {"filter_lr": 0.3}),
    "cuplot, the recipe": ("cuplot", RECIPE | {"own_rows": True, "split_rate": True}),
    "dplot with source": ("dplot", {"source": source_batches(), "num_samples_warm_up": 24}),
    "sar with COME": ("sar", {"come": True}),
    "rmt with source": ("rmt", {"source": source_batches(), "num_samples_warm_up": 24}),
    "eata with source": ("eata_curriculum", {"source": source_batches(), "cumulative": False}),
    "tast, bf16": ("tast", {"mixed_precision": True, "predict": "after", "steps": 2}),
    "cuplot, robust": ("cuplot", ROBUST),
    "rmt, robust": ("rmt", ROBUST),
    "t3a, before": ("t3a", {"predict": "before"}),
}
COLOUR = ("cmf", "cotta", "rmt", "roid", "rotta", "spa")


@pytest.fixture(params=VARIANTS)
def build(request):
    name, options = VARIANTS[request.param]
    options = options | QUICK.get(name.removesuffix("_curriculum"), {})
    return lambda model=None, **more: adapt(model or tiny_net(), name, **options, **more)


def test_reset_equals_new(build):
    used, new = build(), build()
    run_stream(used, batches(3))
    used.reset()
    assert_same(used.state_dict(), new.state_dict())
    assert_same(run_stream(used, batches(3, seed=2)), run_stream(new, batches(3, seed=2)))


def test_a_stream_continues_from_saved_state(build, tmp_path):
    first, second = build(), build()
    run_stream(first, batches(2))
    state = first.state_dict()
    expected = run_stream(first, batches(2, seed=2))  # which must not change `state`
    safetensors.torch.save_file(state, tmp_path / "state")
    second.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_same(run_stream(second, batches(2, seed=2)), expected)
    assert_same(second.state_dict(), first.state_dict())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_adapts_where_gradients_are_off(build, context):
    plain, model = build(), tiny_net()
    with context():
        tta = build(model).eval()
        logits = run_stream(tta, batches(2).clone())
        tta.reset()
        assert_same(run_stream(tta, batches(2)), logits)
    assert_same(logits, run_stream(plain, batches(2)))


def test_the_global_generator_is_left_alone(build):
    tta = build()
    before = torch.get_rng_state()
    run_stream(tta, batches(2))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("size", [1, 2])
def test_tiny_batches_work_even_with_one_value_for_a_statistic(build, size):
    model = tiny_net()
    model.insert(8, nn.BatchNorm1d(32))
    logits = run_stream(build(model), batches(2, size))
    assert logits.shape == (2, size, 5)
    assert logits.isfinite().all()


def test_a_batch_of_one_repeated_image_stays_finite(build):
    tta = build()
    assert run_stream(tta, batches(2, 1).expand(2, 8, 3, 8, 8)).isfinite().all()
    assert all(value.isfinite().all() for value in tta.state_dict().values())


def without_counts(tta):
    status = "_status_tracker.counts", "_status_tracker.shift"
    return {key: value for key, value in tta.state_dict().items() if key not in status}


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_bad_sample_is_as_if_it_were_not_there(build, value):
    spoiled, clean, images = build(), build(), batches(1)[0]
    expected = clean(images[1:].clone())
    images[0, 1, 2, 3] = value
    with pytest.warns(RuntimeWarning, match="NaN or infinite"):
        logits = spoiled(images)
    assert logits[0].isnan().all()
    assert_same(logits[1:], expected)
    assert_same(without_counts(spoiled), without_counts(clean))


def test_a_wholly_bad_batch_changes_nothing(build):
    tta = build()
    run_stream(tta, batches(1))
    before, skipped = without_counts(tta), tta.status().skipped
    with pytest.warns(RuntimeWarning):
        logits = tta(torch.full((4, 3, 8, 8), math.nan))
    assert (logits.shape, tta.status().skipped) == ((4, 5), skipped + 4)
    assert_same(without_counts(tta), before)


@pytest.mark.filterwarnings("ignore:An update was skipped")
def test_an_overflow_inside_the_model_reaches_no_state(build):
    gain = [1]
    tta = build(Lambda(lambda m, x: m.net(x * gain[0]), net=tiny_net()))
    gain[0] = 3e38
    tta(batches(1)[0])
    gain[0] = 1
    assert all(value.isfinite().all() for value in tta.state_dict().values())
    assert run_stream(tta, batches(1)).isfinite().all()


def test_state_does_not_grow(build):
    tta = build()
    if any(key.startswith(MONITOR_PREFIX) for key in tta.state_dict()):
        run_stream(tta, batches(24))  # These fill the monitor's window.
    sizes = [(tta(b), sum(v.numel() for v in tta.state_dict().values()))[1] for b in batches(12)]
    assert max(sizes[6:]) <= max(sizes[:6])


@pytest.mark.parametrize("name", ["cuplot", "rmt_curriculum", "sar", "tast_bn"])
def test_a_longer_stream_keeps_no_more_tensors_or_graphs(name):
    def alive():
        gc.collect()
        kinds = torch.Tensor, torch.autograd.function.BackwardCFunction
        return sum(issubclass(type(thing), kinds) for thing in gc.get_objects())

    tta = adapt(tiny_net(), name, **QUICK.get(name, {}))
    run_stream(tta, batches(22))  # These fill the session's buffer of recent images.
    before = alive()
    run_stream(tta, batches(40))
    assert alive() < before + 10


@pytest.mark.parametrize("build", [n for n in VARIANTS if "robust" not in n], indirect=True)
def test_episodic_forgets_each_batch(build):
    stream = batches(2)
    assert_same(run_stream(build(episodic=True), stream)[1], build()(stream[1]))


def test_norm_test_refuses_a_model_without_batch_norm():
    with pytest.raises(ValueError, match="no BatchNorm"):
        adapt(nn.Sequential(nn.Flatten(), nn.LayerNorm(192), nn.Linear(192, 5)), "norm_test")


@pytest.mark.parametrize("build", [name for name in VARIANTS if name != "norm_test"], indirect=True)
def test_layer_norm_alone_is_adapted(build, request):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 9), nn.LayerNorm(9), nn.Linear(9, 5))
    model[3].weight.data *= 12
    assert run_stream(build(model), batches(3)).isfinite().all()
    name = VARIANTS[request.node.callspec.params["build"]][0].removesuffix("_curriculum")
    if name != "cuplot_auto":  # which decides for itself
        assert bool(model[2].bias.any()) != (name in ("source", "t3a", "tast", "lame", "neo"))


@pytest.mark.parametrize("name", COLOUR)
def test_colour_augmentation_refuses_normalised_images(name):
    with pytest.raises(ValueError, match=r"pixels in \[0, 1\].*Normalise inside the model"):
        adapt(tiny_net(), name)(batches(1)[0] * 4 - 2)


@pytest.mark.parametrize("mode", [{"window_length": 3}, ROBUST | {"gather": 3}], ids=str)
@pytest.mark.parametrize("name", GENERAL)
def test_single_samples_continue_from_any_saved_state(name, mode):
    first, second = (adapt(tiny_net(), name, **mode, **QUICK.get(name, {})) for _ in range(2))
    run_stream(first, batches(4, 1))
    second.load_state_dict(first.state_dict())
    expected = run_stream(first, batches(4, 1, seed=2))
    assert expected.isfinite().all()
    assert_same(run_stream(second, batches(4, 1, seed=2)), expected)


def test_a_model_may_normalise_its_input_in_place(build):
    in_place = build(Lambda(lambda m, x: m.net(x.sub_(0.5).div_(0.25)), net=tiny_net()))
    plain = build(Lambda(lambda m, x: m.net((x - 0.5) / 0.25), net=tiny_net()))
    stream = batches(2)
    assert_same(run_stream(in_place, stream), run_stream(plain, batches(2)))
    assert_same(stream, batches(2))


def test_it_can_be_moved_after_it_has_learned(build):
    moved, kept = build(), build()
    for tta in (moved, kept):
        run_stream(tta, batches(2))
    assert_same(run_stream(moved.double().float(), batches(2)), run_stream(kept, batches(2)))
    assert run_stream(moved.double(), batches(1).double()).isfinite().all()
