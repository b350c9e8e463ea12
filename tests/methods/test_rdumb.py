from cuplot_plugin import adapt
from tests.methods.plain_loops import STREAM, assert_same_learned_weights, float64_net
from tests.support import assert_same


def test_rdumb_is_eta_that_starts_again():
    tta = adapt(float64_net(), "rdumb", d_margin=0.9, period=2)
    for pair in STREAM.split(2):
        eta = adapt(float64_net(), "eata", d_margin=0.9)
        for images in pair:
            assert_same(tta(images), eta(images))
        assert_same_learned_weights(tta, eta.model)
