import copy

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin.methods.cuplot_auto.alpha_bn import AlphaBatchNorm
from tests.support import assert_same, batches


@pytest.mark.parametrize("alpha", [0.25, 1])
def test_blended_statistics_follow_their_definition_and_are_kept(alpha):
    layer = timm.layers.BatchNormAct2d(3).double().eval()
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1)
    x, statistics = batches(1, 200)[0].double().requires_grad_(), AlphaBatchNorm(layer)
    before = copy.deepcopy(layer.state_dict())
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    mean, variance = layer.running_mean.lerp(mean, alpha), layer.running_var.lerp(variance, alpha)
    normalised = (x.movedim(1, 3) - mean) / (variance + layer.eps).sqrt()
    expected = (normalised * layer.weight + layer.bias).relu().movedim(3, 1)
    with statistics.mixing(layer, alpha):
        output = layer(x)
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (output, expected)))
    with statistics.reusing_latest(layer):
        assert_close(layer(x[:1]), expected[:1], atol=1e-3, rtol=0)
    assert_same(layer.state_dict(), before)


@pytest.mark.parametrize("shape", [(8, 5, 3), (8, 4, 5, 3)])
def test_blending_keeps_torchs_memory_layout(shape):
    layer = (nn.BatchNorm1d if len(shape) == 3 else nn.BatchNorm2d)(3).eval()
    for x in (torch.rand(shape).movedim(-1, 1), torch.rand(shape).transpose(-1, 1)):
        with AlphaBatchNorm(layer).mixing(layer, 0.5):
            blended = layer(x)
        assert blended.stride() == layer(x).stride()


def test_a_layer_that_is_called_twice_keeps_the_sources_statistics_for_small_batches():
    layer = nn.BatchNorm2d(3).eval()
    twice, statistics, x = nn.Sequential(layer, layer), AlphaBatchNorm(layer), batches(1)[0]
    with statistics.mixing(twice, 1):
        twice(x)
    with statistics.reusing_latest(twice):
        kept = twice(x)
    assert_close(kept, twice(x))
