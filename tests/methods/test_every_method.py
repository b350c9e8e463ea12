"""What holds for every registered name."""

import copy
import gc
import math
import warnings
from threading import Lock

import pytest
import safetensors.torch
import torch
from torch import nn

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.support import (
    GENERAL,
    GENERAL_AND_HOOKED,
    QUICK,
    ROOT,
    assert_same,
    batches,
    source_batches,
    tiny_net,
)

ROBUST = {"robust": True, "gather": 20, "most_imbalance": 1}
RECIPE = {"diversity": 2, "scale_free": True, "pull": 0.1, "fresh_norms": True, "weigh": True}
RECIPE |= {"filter_lr": 0.1, "filter_every_stage": True}
VARIANTS = {name: (name, {}) for name in GENERAL_AND_HOOKED} | {
    "cuplot without teacher": ("cuplot", {"teacher": False}),
    "cuplot, random, SGD": ("cuplot", {"criterion": "random", "optim_method": "SGD", "steps": 2}),
    "cuplot, bf16": ("cuplot", {"mixed_precision": True, "channels_last": True}),
    "cuplot, filtered": ("cuplot", {"filter_lr": 0.3, "both_ways": True}),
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
COLOUR = ("cmf", "cotta", "rmt", "roid", "rotta")


@pytest.fixture(params=VARIANTS)
def build(request):
    name, options = VARIANTS[request.param]
    options = options | QUICK.get(name.removesuffix("_curriculum"), {})
    return lambda model=None, **more: adapt(model or tiny_net(), name, **options, **more)


def run(tta, stream):
    return torch.stack([tta(batch) for batch in stream])


def test_reset_equals_new(build):
    used, new = build(), build()
    run(used, batches(3))
    used.reset()
    assert_same(used.state_dict(), new.state_dict())
    assert_same(run(used, batches(3, seed=2)), run(new, batches(3, seed=2)))


def test_a_stream_continues_from_saved_state(build, tmp_path):
    first, second = build(), build()
    run(first, batches(2))
    state = first.state_dict()
    expected = run(first, batches(2, seed=2))  # which must not change `state`
    safetensors.torch.save_file(state, tmp_path / "state")
    second.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert_same(run(second, batches(2, seed=2)), expected)
    assert_same(second.state_dict(), first.state_dict())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_adapts_where_gradients_are_off(build, context):
    plain, model = build(), tiny_net()
    with context():
        tta = build(model).eval()
        logits = run(tta, batches(2).clone())
        tta.reset()
        assert_same(run(tta, batches(2)), logits)
    assert_same(logits, run(plain, batches(2)))


def test_the_global_generator_is_left_alone(build):
    tta = build()
    before = torch.get_rng_state()
    run(tta, batches(2))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("size", [1, 2])
def test_tiny_batches_work_even_with_one_value_for_a_statistic(build, size):
    model = tiny_net()
    model.insert(8, nn.BatchNorm1d(32))
    logits = run(build(model), batches(2, size))
    assert logits.shape == (2, size, 5)
    assert logits.isfinite().all()


def test_a_batch_of_one_repeated_image_stays_finite(build):
    tta = build()
    assert run(tta, batches(2, 1).expand(2, 8, 3, 8, 8)).isfinite().all()
    assert all(value.isfinite().all() for value in tta.state_dict().values())


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_bad_sample_is_as_if_it_were_not_there(build, value):
    spoiled, clean, images = build(), build(), batches(1)[0]
    expected = clean(images[1:].clone())
    images[0, 1, 2, 3] = value
    with pytest.warns(RuntimeWarning, match="NaN or infinite"):
        logits = spoiled(images)
    assert logits[0].isnan().all()
    assert_same(logits[1:], expected)
    assert_same(spoiled.state_dict(), clean.state_dict())


def test_a_wholly_bad_batch_changes_nothing(build):
    tta = build()
    run(tta, batches(1))
    before = tta.state_dict()
    with pytest.warns(RuntimeWarning):
        logits = tta(torch.full((4, 3, 8, 8), math.nan))
    assert logits.shape == (4, 5)
    assert_same(tta.state_dict(), before)


@pytest.mark.filterwarnings("ignore:An update was skipped")
def test_an_overflow_inside_the_model_reaches_no_state(build):
    gain = [1]
    tta = build(Lambda(lambda m, x: m.net(x * gain[0]), net=tiny_net()))
    gain[0] = 3e38
    tta(batches(1)[0])
    gain[0] = 1
    assert all(value.isfinite().all() for value in tta.state_dict().values())
    assert run(tta, batches(1)).isfinite().all()


def test_state_does_not_grow(build):
    tta = build()
    sizes = [(tta(b), sum(v.numel() for v in tta.state_dict().values()))[1] for b in batches(12)]
    assert max(sizes[6:]) <= max(sizes[:6])


@pytest.mark.parametrize("name", ["cuplot", "rmt_curriculum", "sar", "tast_bn"])
def test_ten_times_the_stream_keeps_no_more_tensors_or_graphs(name):
    def alive():
        gc.collect()
        kinds = torch.Tensor, torch.autograd.function.BackwardCFunction
        return sum(issubclass(type(thing), kinds) for thing in gc.get_objects())

    tta = adapt(tiny_net(), name, **QUICK.get(name, {}))
    run(tta, batches(4))
    before = alive()
    run(tta, batches(40))
    assert alive() < before + 10


def test_episodic_forgets_each_batch(build):
    if build().setting("ROBUST.ENABLED"):
        with pytest.raises(ValueError, match=r"MODEL\.EPISODIC"):
            build(episodic=True)
        return
    stream = batches(2)
    assert_same(run(build(episodic=True), stream)[1], build()(stream[1]))


def test_layer_norm_alone_is_adapted_or_refused_clearly(build, request):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 9), nn.LayerNorm(9), nn.Linear(9, 5))
    model[3].weight.data *= 12
    if "norm_test" in request.node.name:
        with pytest.raises(ValueError, match="no BatchNorm"):
            build(model)
        return
    assert run(build(model), batches(3)).isfinite().all()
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
    run(first, batches(4, 1))
    second.load_state_dict(first.state_dict())
    expected = run(first, batches(4, 1, seed=2))
    assert expected.isfinite().all()
    assert_same(run(second, batches(4, 1, seed=2)), expected)


def test_a_tiny_first_batch_is_warned_of_and_a_short_last_one_is_not():
    with pytest.warns(RuntimeWarning, match="batch of 3 are poor.*robust=True"):
        adapt(tiny_net())(batches(1, 3)[0])
    with warnings.catch_warnings(action="error"):
        assert list(map(len, map(adapt(tiny_net()), batches(1)[0].split(9)))) == [9, 3]
        for tta in (adapt(tiny_net(), "source"), adapt(tiny_net(), robust=True)):
            tta(batches(1, 3)[0])


def test_a_collapse_is_warned_of_once_and_varied_predictions_are_not():
    tta = adapt(Lambda(lambda m, x: x), "source")
    varied, stuck = torch.eye(10).repeat(10, 1), torch.eye(10)[[3] * 99 + [4]]
    with warnings.catch_warnings(action="error"):
        run(tta, [varied] * 6 + [stuck] * 4)
    with pytest.warns(RuntimeWarning, match="99% of the last 500 are in 1 of 10") as caught:
        run(tta, [stuck] * 3)
    assert len(caught) == 1


def test_a_model_may_normalise_its_input_in_place(build):
    in_place = build(Lambda(lambda m, x: m.net(x.sub_(0.5).div_(0.25)), net=tiny_net()))
    plain = build(Lambda(lambda m, x: m.net((x - 0.5) / 0.25), net=tiny_net()))
    stream = batches(2)
    assert_same(run(in_place, stream), run(plain, batches(2)))
    assert_same(stream, batches(2))


def test_it_can_be_moved_after_it_has_learned(build):
    moved, kept = build(), build()
    for tta in (moved, kept):
        run(tta, batches(2))
    assert_same(run(moved.double().float(), batches(2)), run(kept, batches(2)))
    assert run(moved.double(), batches(1).double()).isfinite().all()


def test_a_method_is_never_narrowed():
    tta = adapt(tiny_net())
    with pytest.raises(ValueError, match="before you call adapt"):
        tta.half()
    assert_same(tta.state_dict(), adapt(tiny_net()).state_dict())


def test_group_norm_behind_a_frozen_stem_learns_from_channels_last_input():
    def logits(**options):
        model = tiny_net()
        model[1] = nn.GroupNorm(2, 6)
        return run(adapt(model, "tent", **options), batches(2))

    torch.testing.assert_close(logits(channels_last=True), logits(), atol=1e-3, rtol=1e-3)


def test_a_model_that_refuses_channels_last_still_runs():
    model = Lambda(
        lambda m, x: m.head(m.body(x).view(len(x), -1)), body=tiny_net()[:6], head=nn.Linear(32, 5)
    )
    expected = run(adapt(copy.deepcopy(model)), batches(2))
    assert_same(run(adapt(model, channels_last=True), batches(2)), expected)


def test_a_state_that_does_not_fit_changes_nothing():
    tta = adapt(tiny_net())
    run(tta, batches(1))
    before = tta.state_dict()
    others = [adapt(tiny_net(seed=1), "tent"), adapt(tiny_net(7)), adapt(tiny_net(), bank_size=3)]
    for other in [*others, adapt(tiny_net(), optim_method="SGD")]:
        run(other, batches(1))
        with pytest.raises(ValueError, match="same method"):
            tta.load_state_dict(other.state_dict())
        assert_same(tta.state_dict(), before)
    with pytest.raises(ValueError, match="Upgrade"):
        tta.load_state_dict(before | {"format_version": torch.tensor(2)})


def test_state_of_format_1_opens_whole():
    stored = safetensors.torch.load_file(ROOT / "tests" / "fixtures" / "state-1.safetensors")
    tta = adapt(tiny_net(seed=1), bank_size=2)
    tta.load_state_dict(stored)
    assert_same({key: tta.state_dict()[key] for key in stored}, stored)
    assert run(tta, batches(1)).isfinite().all()


@pytest.mark.parametrize(
    ("model", "name", "options", "message"),
    [
        (tiny_net, "cuplto", {}, "Did you mean 'cuplot'"),
        (tiny_net, "tent", {"stages": 2}, "Unknown keyword 'stages'"),
        (tiny_net, "cuplot", {"momentum": 0.5}, "optim_momentum or m_teacher_momentum"),
        (tiny_net, "cuplot", {"lr": -1}, "OPTIM.LR is '-1'"),
        (tiny_net, "tent", {"optim_method": "SGD", "dampening": 0.1}, "OPTIM.NESTEROV"),
        (tiny_net, "source_curriculum", {}, "no gradient steps"),
        (tiny_net, "cuplot_curriculum", {}, "has a curriculum already"),
        (tiny_net, "deyo", {"aug_type": "occ", "margin": 0}, "OCCLUSION_SIZE"),
        (lambda: Lambda(lambda m, x: m.a(x), a=tiny_net(), lock=Lock()), "cuplot", {}, "TEACHER"),
        (
            lambda: Lambda(lambda m, x: torch.cdist(m.a(x), m.w), a=tiny_net(), w=torch.eye(5)),
            "shot_im",
            {},
            "its head",
        ),
        (lambda: nn.Linear(8, 3), "tent", {}, "nothing to adapt"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), "cuplot", {}, "ADAPT_HEAD"),
        (lambda: tiny_net()[:6], "tent", {}, r"logits of shape \(12, classes\)"),
        (lambda: torch.jit.trace(tiny_net(), batches(1)[0]), "tent", {}, "TorchScript"),
        (lambda: "resnet50", "tent", {}, "torch.nn.Module"),
    ],
)
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_mistakes_are_named(model, name, options, message):
    with pytest.raises(ValueError, match=message):
        adapt(model(), name, **options)(batches(1)[0])
