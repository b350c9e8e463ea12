"""Batches that a method refuses, converts or warns of."""

import warnings

import pytest
from torch import nn

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, tiny_net
from tests.variants import after


def test_a_tiny_first_batch_is_warned_of_and_a_short_last_one_is_not():
    with pytest.warns(RuntimeWarning, match="batch of 3 are poor.*robust=True"):
        adapt(tiny_net(), "cuplot")(batches(1, 3)[0])
    with warnings.catch_warnings(action="error"):
        assert list(map(len, map(adapt(tiny_net(), "cuplot"), batches(1)[0].split(9)))) == [9, 3]
        for tta in (adapt(tiny_net(), "source"), adapt(tiny_net(), "cuplot", robust=True)):
            tta(batches(1, 3)[0])


class Normalising(nn.Module):
    def __init__(self, white=1):
        super().__init__()
        self.white, self.net = white, tiny_net()

    def forward(self, images):
        return self.net((images / self.white - 0.5) / 0.25)


@pytest.mark.parametrize(
    ("spoil", "earlier", "message"),
    [
        (lambda x: (x * 255).byte(), 0, "uint8.*Divide it by 255"),
        (lambda x: (x * 255).byte(), 1, "uint8.*Divide it by 255"),
        (lambda x: x * 255, 1, "values up to 255, where earlier ones were near"),
        (lambda x: x.movedim(1, 3), 0, r"NHWC.*permute\(0, 3, 1, 2\)"),
        (lambda x: x.movedim(1, 3), 1, "NHWC"),
        (lambda x: x[:, :2], 1, r"earlier ones, \(3, 8, 8\)|RGB or grey"),
    ],
)
@pytest.mark.parametrize("name", ["source", "cuplot", "cuplot_auto", "rmt"])
def test_a_bad_request_is_named_and_costs_nothing(name, spoil, earlier, message):
    tta = after(adapt(Normalising(), name), earlier)
    before = tta.state_dict()
    for call in (tta, tta.predict):
        with pytest.raises(ValueError, match=message):
            call(spoil(batches(1)[0]))
    assert_same(tta.state_dict(), before)


def test_a_model_that_scales_bytes_itself_takes_them():
    pixels = (batches(1)[0] * 255).byte()
    assert_same(adapt(Normalising(255), "tent")(pixels), adapt(Normalising(), "tent")(pixels / 255))


def test_a_model_for_0_to_255_takes_bytes_and_floats_after_a_dark_batch():
    pixels = (batches(1)[0] * 255).byte()
    tta = adapt(Lambda(lambda m, x: m.net(x.float() - 120), net=tiny_net()), "tent")
    for images in ((pixels % 4).float(), pixels.float(), pixels):
        assert tta(images).isfinite().all()
