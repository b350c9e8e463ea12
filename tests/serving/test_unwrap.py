"""`unwrap`, which gives the user's model back."""

import copy

import pytest
import torch
from torch import nn

from cuplot_plugin import adapt
from tests.support import assert_same, batches, tiny_net
from tests.variants import after, assert_is_plain, build, every_variant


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
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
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
