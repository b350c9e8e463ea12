import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin.blocks.batch_norm import BatchNormCall
from cuplot_plugin.shift.alignment import aligned_statistics, image_moments


def call_on(inputs):
    layer = nn.BatchNorm2d(3).eval()
    layer.running_mean += 0.3
    layer.running_var *= 2
    return BatchNormCall(layer, inputs, layer.running_mean, layer.running_var, None, None, 1e-5)


def test_a_gap_that_nothing_explains_gives_the_streams_own_statistics():
    call = call_on(torch.randn(16, 3, 4, 4) * 3 + 2)
    aligned = aligned_statistics(call, image_moments(call).mean(1), explained=0)
    assert_close(aligned, torch.stack(call.batch_statistics()), atol=1e-3, rtol=0)


def test_a_gap_that_is_all_explained_gives_the_sources():
    call = call_on(torch.randn(16, 3, 4, 4) * 3 + 2)
    aligned = aligned_statistics(call, image_moments(call).mean(1), explained=1)
    assert aligned.flatten().tolist() == pytest.approx([0.3] * 3 + [2] * 3)


def test_the_stream_is_made_to_look_like_the_reference_and_not_like_the_training_set():
    usual = call_on(torch.randn(16, 3, 4, 4) * 0.5 - 1)
    shifted, target = call_on(usual.input * 2 + 3), image_moments(usual).mean(1)[:2]
    aligned = aligned_statistics(shifted, image_moments(shifted).mean(1), 0, target)
    expected = usual.normalise(usual.running_mean, usual.running_var)
    assert_close(shifted.normalise(*aligned), expected, atol=1e-3, rtol=0)
