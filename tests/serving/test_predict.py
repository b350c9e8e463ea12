"""`predict`, which gives logits without learning."""

import pytest
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.digits import FADED, error, served, trained
from tests.support import assert_same, batches, tiny_net
from tests.variants import after, build, every_variant


@pytest.mark.filterwarnings("ignore:The statistics of a batch")
@pytest.mark.parametrize("count", [0, 2])
@every_variant
def test_predict_changes_nothing(variant, count):
    tta, images = after(build(variant), count), batches(1, seed=5)[0]
    before = tta.state_dict(), tta.status()
    assert_same(tta.predict(images), tta.predict(images))
    assert tta.predict(images[:1]).isfinite().all()
    assert_same(tta.state_dict(), before[0])
    assert tta.status() == before[1]
    assert_same(tta(images), after(build(variant), count)(images))


@pytest.mark.parametrize(
    ("options", "size"), [({}, 12), ({"flip_average": True}, 12), ({"window_length": 5}, 1)]
)
def test_predict_gives_what_the_next_call_predicts_before_it_learns(options, size):
    tta, (*earlier, images) = adapt(tiny_net(), "tent", lr=0.1, **options), batches(8, size)
    for batch in earlier:
        tta(batch)
    assert_close(tta.predict(images), tta(images))


def test_predict_takes_one_image_with_the_statistics_of_recent_ones():
    tta = adapt(trained(), "norm_test")
    in_batches = error(served(tta, FADED))
    assert error(served(tta.predict, FADED, 1)) < in_batches + 1
