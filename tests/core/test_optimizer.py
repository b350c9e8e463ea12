"""The update step: autocast, loss scaling, and gradients that are not finite."""

import math

import pytest
import torch

from cuplot_plugin import adapt
from cuplot_plugin.core import optimiser
from tests.support import assert_same, batches, tiny_net


def test_a_callers_autocast_does_not_keep_stale_weights():
    ours, callers = adapt(tiny_net(), mixed_precision=True, lr=0.1), adapt(tiny_net(), lr=0.1)
    expected = [ours(images) for images in batches(3)]
    with torch.autocast("cpu"):
        assert_same([callers(images) for images in batches(3)], expected)
    assert expected[0].dtype == torch.bfloat16


@pytest.mark.skipif(not hasattr(torch, "GradScaler"), reason="needs loss scaling on the CPU")
def test_the_cuda_way_of_stepping_saves_its_state(monkeypatch):
    """A fused step and a scaled loss, both of which also run on the CPU."""
    monkeypatch.setattr(optimiser, "_can_fuse", lambda parameters: True)
    monkeypatch.setattr(
        optimiser, "grad_scaler", lambda device, enabled: torch.GradScaler("cpu", 2.0**127)
    )

    def build():
        return adapt(tiny_net().to(memory_format=torch.channels_last), "shot_im", lr=0.01)

    def skipped_updates(tta):
        records = [(tta(images), tta.status().latest)[1] for images in batches(8)]
        return sum(record.skipped_updates for record in records)

    first, second = build(), build()
    assert 0 < skipped_updates(first) < 8  # the scale starts too high, and comes down in silence
    second.load_state_dict(first.state_dict())
    for images in batches(2, seed=2):
        assert_same(second(images), first(images))
    assert_same(second.state_dict(), first.state_dict())
    episodic = adapt(tiny_net(), "shot_im", episodic=True)
    assert 0 < skipped_updates(episodic) < 8  # its resets keep the scale that it has found


def test_a_gradient_that_is_not_finite_is_reported_and_skipped():
    tta = adapt(tiny_net(), "tent")
    tta.model[-1].weight.data[0, 0] = math.nan
    with pytest.warns(RuntimeWarning, match="update was skipped"):
        tta(batches(1)[0])
    assert_same(tta.model[:-1].state_dict(), tiny_net()[:-1].state_dict())
    assert (tta.status().latest.skipped_updates, tta.status().skipped) == (1, 12)
