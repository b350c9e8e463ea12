from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.plain_loops import STREAM, assert_same_learned_weights, average_into, float64_net


def test_cmf_filters_the_weights_that_roid_learns():
    tta, roid = adapt(float64_net(), "cmf", q=50), adapt(float64_net(), "roid", momentum_src=1)
    source, hidden, variance, noise = float64_net(), float64_net(), 0, 50 * 28 / 38_400
    for images in STREAM:
        assert_close(tta(images), roid(images))
        average_into(hidden, source, 0.01)
        variance = 0.99**2 * variance + noise
        kept = max((1 - noise) / (variance + 1 - noise), 0.89)
        variance *= kept
        average_into(hidden, roid.model, 1 - kept)
        average_into(roid.model, hidden, 0.01)
    assert_same_learned_weights(tta, roid.model)
