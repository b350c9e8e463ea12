"""Models as users have them: wrapped, compiled, in half precision, or from Hugging Face."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cuplot_plugin import adapt, gradient_distance, stages
from cuplot_plugin.blocks.losses import hard_cross_entropy
from tests.gradients.oracle import Lambda
from tests.support import GENERAL, QUICK, assert_same, batch_result, batches, tiny_net
from tests.variants import build, every_variant


def test_a_method_is_never_narrowed():
    tta = adapt(tiny_net(), "cuplot")
    with pytest.raises(ValueError, match="before you call adapt"):
        tta.half()
    assert_same(tta.state_dict(), adapt(tiny_net(), "cuplot").state_dict())


def never_compile(*_):
    raise AssertionError("a compiled graph would hide its layers from the score")


def compiled_in_place(model):
    model.compile(backend=never_compile)
    return model


WRAPPERS = {
    "logits": lambda net: Lambda(lambda m, x: SimpleNamespace(logits=m.net(x)), net=net),
    "compiled": lambda net: torch.compile(net, backend=never_compile),
    "parallel": nn.DataParallel,
    "both": lambda net: torch.compile(nn.DataParallel(net), backend=never_compile),
}
if hasattr(torch.compiler, "set_stance"):  # torch 2.6
    WRAPPERS["compiled in place"] = compiled_in_place
    WRAPPERS["compiled inside"] = lambda net: nn.Sequential(WRAPPERS["compiled"](net))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", GENERAL)
def test_a_wrapped_model_adapts_as_the_plain_one(name, wrapper):
    plain, inner, options = tiny_net(), tiny_net(), QUICK.get(name, {})
    expected, tta = adapt(plain, name, **options), adapt(WRAPPERS[wrapper](inner), name, **options)
    for images in batches(2):
        assert_same(tta(images), expected(images))
    assert_same(inner.state_dict(), plain.state_dict())
    assert "per-sample" not in batch_result(tta, images).backends


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_is_scored_and_staged_as_the_plain_one(wrapper):
    (images,), models = batches(1), (WRAPPERS[wrapper](tiny_net()), tiny_net())
    assert_same(*(gradient_distance(model, images, hard_cross_entropy) for model in models))
    assert_same(*(list(stages(model, images)) for model in models))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", GENERAL)
def test_a_model_in_half_precision_adapts(name, half):
    model, options = tiny_net().to(half), QUICK.get(name, {})
    tta, full = adapt(model, name, **options), adapt(tiny_net(), name, **options)
    first, second = batches(2)
    chances = tta(first.to(half)).float().softmax(1)
    assert (chances - full(first).softmax(1)).abs().mean() < 0.03
    assert tta(second).isfinite().all()
    assert all(value.isfinite().all() for value in tta.state_dict().values())
    assert model(second.to(half)).isfinite().all()  # the user's own calls go on working


def test_steps_too_small_for_half_precision_add_up():
    model, types = tiny_net().bfloat16(), set()
    model[3].register_forward_hook(lambda layer, inputs, output: types.add(output.dtype))
    tta = adapt(model, "tent", lr=1e-4)
    for images in batches(3):
        tta(images.bfloat16())
    assert 0 < (model[1].weight - 1).abs().max() < 1e-3  # next to 1, bfloat16 has steps of 4e-3
    assert types == {torch.bfloat16}


@every_variant
def test_float64_and_a_model_from_inference_mode_give_the_plain_result(variant):
    with torch.inference_mode():
        model = tiny_net()
    odd, plain = build(variant, model), build(variant)
    for images in batches(2):
        assert_same(odd(images.double()), plain(images))
    odd.reset()
    assert odd.unwrap()[0].weight.is_inference()
