import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.support import assert_same, batches, tiny_net


def test_a_window_gathers_single_samples_and_updates_when_renewed():
    samples = batches(1, 4)[0]
    windowed, whole = adapt(tiny_net(), "tent", window_length=3), adapt(tiny_net(), "tent")
    logits = [windowed(sample[None])[0] for sample in samples]
    assert_close(logits[1], whole.model(samples[:2])[1])
    assert_close(logits[2], whole(samples[:3])[2])
    assert_close(logits[3], whole.model(samples[[3, 1, 2]])[0])


@pytest.mark.filterwarnings("ignore:The statistics of a batch")
def test_a_new_resolution_starts_a_new_window():
    used, new = (adapt(tiny_net(), "norm_test", window_length=4) for _ in range(2))
    for image in batches(3, 1):
        used(image)
    for image in torch.rand(5, 1, 3, 12, 12):
        assert_same(used(image), new(image))
