"""Every method gives what release 0.1.0 gave. Never regenerate the fixture.

If a correction changes a method's results, raise its `revision`, and excuse its cases here.
"""

import numpy as np
import pytest
import torch

from tests.methods import released
from tests.support import FIXTURES

STORED = np.load(FIXTURES / "methods-1.npz")
pytestmark = pytest.mark.filterwarnings("ignore:.* does not use ")


@pytest.mark.parametrize(("name", "mode"), released.CASES)
def test_logits_and_state_are_as_released(name, mode):
    now = np.concatenate([part.ravel() for part in released.outcome(name, mode)[0].values()])
    np.testing.assert_allclose(now, STORED[f"{name}/{mode}"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "mode"), released.WITH_STATE)
def test_a_released_state_continues_as_it_did(name, mode):
    prefix, method = f"{name}/{mode}/", released.build(name, mode, torch.float64)
    state = {
        key.removeprefix(prefix): released.cast(torch.tensor(STORED[key]), torch.float64)
        for key in STORED
        if key.startswith(prefix)
    }
    method.load_state_dict(state)
    stream = released.stream(mode, torch.float64)
    logits = method(stream[-1]).flatten()
    expected = STORED[f"{name}/{mode}"][(len(stream) - 1) * len(logits) :][: len(logits)]
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
