"""Every method gives the logits that it gave in a release, and continues from its saved states.

Never regenerate the fixtures. If a correction changes a method's results, raise its `revision`, and
excuse its cases here.
"""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin.gradients.agreement import Agreement, agreement
from tests.storage import earlier_states
from tests.storage.released_states import (
    CASES,
    STREAMS,
    build,
    read_fixture,
    sampled_logits,
    with_prefix,
)
from tests.support import FIXTURES, GENERAL

RELEASED = read_fixture(FIXTURES / "states-0.1.0.safetensors.xz")
EARLIER = np.load(FIXTURES / "methods-1.npz")
# The fixtures hold float32 values, of runs in float64.
TOLERANCE = {"rtol": 2e-5, "atol": 2e-5}
pytestmark = pytest.mark.filterwarnings("ignore:.* does not use ")


@pytest.fixture(autouse=True)
def _settle_ties_as_the_fixture_did(monkeypatch):
    """With two predicted classes, an agreement equals its error, and rounding decides a shift."""

    def with_smaller_error(*arguments):
        mean, error = agreement(*arguments)
        return Agreement(mean, error * (1 - 1e-12))

    monkeypatch.setattr("cuplot_plugin.methods.cuplot_auto.method.agreement", with_smaller_error)


def test_every_shipped_method_has_a_released_state():
    assert {*GENERAL, "rem"} <= {case.method for case in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_a_stream_gives_the_released_logits_and_counts(name):
    case = CASES[name]
    method = build(case, RELEASED)
    logits = sampled_logits(method, STREAMS[case.stream]())
    expected = torch.cat([RELEASED[f"before/{name}"], RELEASED[f"after/{name}"]])
    assert_close(logits, expected, **TOLERANCE)
    status = method.status()
    assert [status.seen, status.learned, status.skipped] == RELEASED[f"counts/{name}"].tolist()


@pytest.mark.parametrize("name", CASES)
def test_a_released_state_loads_strictly_and_continues_as_it_did(name):
    case = CASES[name]
    method = build(case, RELEASED)
    method.load_state_dict(with_prefix(RELEASED, f"state/{name}/"), strict=True)
    logits = sampled_logits(method, STREAMS[case.stream]()[case.saved_after :])
    assert_close(logits, RELEASED[f"after/{name}"], **TOLERANCE)


@pytest.mark.parametrize(("name", "mode"), earlier_states.CASES)
def test_each_mode_gives_the_logits_of_the_earlier_fixture(name, mode):
    method = earlier_states.build(name, mode)
    logits = torch.cat([method(images) for images in earlier_states.stream(mode)]).flatten()
    expected = EARLIER[f"{name}/{mode}"][: len(logits)]
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "mode"), earlier_states.WITH_STATE)
def test_a_state_of_the_earlier_fixture_continues_as_it_did(name, mode):
    prefix, method = f"{name}/{mode}/", earlier_states.build(name, mode)
    state = {
        key.removeprefix(prefix): torch.tensor(EARLIER[key])
        for key in EARLIER
        if key.startswith(prefix)
    }
    method.load_state_dict(
        {
            key: value.double() if value.is_floating_point() else value
            for key, value in state.items()
        }
    )
    stream = earlier_states.stream(mode)
    logits = method(stream[-1]).flatten()
    expected = EARLIER[f"{name}/{mode}"][(len(stream) - 1) * len(logits) :][: len(logits)]
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
