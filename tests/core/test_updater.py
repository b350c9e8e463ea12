"""The update step: autocast, loss scaling, and gradients that are not finite."""

import math
import warnings

import pytest
import torch

from cuplot_plugin import Method, adapt, blocks
from cuplot_plugin.core import updater
from tests.support import assert_same, batch_result, batches, tiny_net


def test_a_callers_autocast_does_not_keep_stale_weights():
    ours, callers = (
        adapt(tiny_net(), "cuplot", mixed_precision=True, lr=0.1),
        adapt(tiny_net(), "cuplot", lr=0.1),
    )
    expected = [ours(images) for images in batches(3)]
    with torch.autocast("cpu"):
        assert_same([callers(images) for images in batches(3)], expected)
    assert expected[0].dtype == torch.bfloat16


needs_cpu_scaler = pytest.mark.skipif(torch.__version__ < "2.4", reason="no loss scaling on a CPU")


class TinyLoss(Method):
    def loss_calculation(self, stage):
        return 1e-9 * blocks.entropy(stage.logits.float()).mean()


@needs_cpu_scaler
def test_a_callers_float16_autocast_gets_loss_scaling():
    """Without it, every gradient of this loss underflows to 0."""
    full, half = (adapt(tiny_net(), TinyLoss, optim_method="SGD", lr=1e6) for _ in range(2))
    full(batches(1)[0])
    with torch.autocast("cpu", torch.float16):
        half(batches(1)[0])
    expected = full.model[4].bias
    assert (half.model[4].bias - expected).norm() < 0.1 * expected.norm()


@needs_cpu_scaler
def test_the_loss_scale_is_saved_and_outlasts_all_but_a_full_reset(monkeypatch):
    monkeypatch.setattr(updater, "grad_scaler", lambda _: torch.GradScaler("cpu", 2.0**20))

    def build(**options):
        return adapt(tiny_net().to(memory_format=torch.channels_last), "shot_im", **options)

    def skipped_updates(tta):
        return sum(batch_result(tta, images).skipped_updates for images in batches(12))

    first, second = build(lr=0.01), build(lr=0.01)
    with torch.autocast("cpu", torch.float16), warnings.catch_warnings(action="error"):
        skipped = skipped_updates(first)
        assert 0 < skipped < 12  # The scale starts too high, and comes down in silence.
        second.load_state_dict(first.state_dict())
        for images in batches(2, seed=2):
            assert_same(second(images), first(images))
        assert_same(second.state_dict(), first.state_dict())
        assert 0 < skipped_updates(build(episodic=True)) < 12
        first.reset()
        assert skipped_updates(first) == skipped


def test_given_gradients_add_to_those_of_the_loss():
    tta = adapt(tiny_net(), "tent", optim_method="SGD", optim_momentum=0, lr=0.5)
    first, second = tta.model[1].bias, tta.model[4].bias
    gradients = {first: torch.ones(6), second: torch.ones(8), tta.model[1].weight: None}
    tta.get_updater().step(2 * first.sum(), gradients)
    assert (first.tolist(), second.tolist()) == ([-1.5] * 6, [-0.5] * 8)
    assert tta.model[1].weight.tolist() == [1] * 6


def test_a_gradient_that_is_not_finite_is_reported_and_skipped():
    tta = adapt(tiny_net(), "tent")
    tta.model[-1].weight.data[0, 0] = math.nan
    with pytest.warns(RuntimeWarning, match="update was skipped"):
        result = batch_result(tta, batches(1)[0])
    assert_same(tta.model[:-1].state_dict(), tiny_net()[:-1].state_dict())
    assert (result.skipped_updates, tta.status().skipped) == (1, 12)
