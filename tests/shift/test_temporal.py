import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.shift.temporal import MAX_ODDS
from tests.digits import error, served
from tests.support import assert_same

RUNS = torch.randint(10, (100,), generator=torch.Generator().manual_seed(0)).repeat_interleave(10)
# These are the logits of a calibrated model with about 30% error.
LOGITS = 2 * (
    2 * F.one_hot(RUNS) + torch.randn(1000, 10, generator=torch.Generator().manual_seed(1))
)


def temporal(**options):
    return adapt(nn.Identity(), "source", temporal=True, **options)


@pytest.mark.parametrize("episodic", [False, True])
def test_runs_of_ten_have_a_third_fewer_errors(episodic):
    assert error(served(temporal(episodic=episodic), LOGITS, 4), RUNS) < error(LOGITS, RUNS) * 2 / 3


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_stream_is_left_exactly_as_it_is(seed):
    shuffled = LOGITS[torch.randperm(1000, generator=torch.Generator().manual_seed(seed))]
    assert_same(served(temporal(), shuffled), shuffled)


def test_a_shuffled_stream_of_a_few_of_many_classes_is_left_as_it_is_too():
    logits = 9 * F.one_hot(torch.randint(5, (300,)), 1000) + torch.randn(300, 1000)
    assert_same(served(temporal(), logits), logits)


def test_the_batch_size_makes_no_difference():
    assert_close(served(temporal(), LOGITS[:200], 1), served(temporal(), LOGITS[:200], 64))


@pytest.mark.parametrize(("odds", "expected"), [(MAX_ODDS * 1.1, 7), (3, 2)])
def test_a_lone_image_keeps_its_class_if_the_model_is_sure_enough(odds, expected):
    tta, lone = temporal(), torch.full((1, 10), -9.0)
    tta(LOGITS), tta(9.0 * F.one_hot(torch.full((200,), 2), 10))
    lone[0, 2], lone[0, 7] = 0, math.log(odds)
    assert tta(lone).argmax() == expected


def test_predict_uses_the_prior_and_changes_nothing():
    tta = temporal()
    tta(LOGITS[:500])
    before, predicted = tta.state_dict(), tta.predict(LOGITS[500:])
    assert_same(tta.state_dict(), before)
    assert_same(tta(LOGITS[500:]), predicted)
    assert not torch.equal(predicted, LOGITS[500:])


@pytest.mark.filterwarnings("ignore:A batch has samples with NaN")
def test_masked_classes_and_failed_samples_stay_so():
    logits = LOGITS.clone()
    logits[:, 3], logits[500] = -1e4, math.nan
    output = served(temporal(), logits)
    assert output.isnan().any(1).nonzero().tolist() == [[500]]
    assert (output[:500, 3] == -1e4).all()
