"""Which saved states a method loads, and which it refuses."""

import pytest
import safetensors.torch
import torch

from cuplot_plugin import adapt
from tests.support import ROOT, assert_same, batches, tiny_net
from tests.variants import after


def test_a_state_that_does_not_fit_changes_nothing():
    tta = adapt(tiny_net(), "cuplot")
    tta(batches(1)[0])
    before = tta.state_dict()
    others = [
        adapt(tiny_net(seed=1), "tent"),
        adapt(tiny_net(7), "cuplot"),
        adapt(tiny_net(), "cuplot", bank_size=3),
    ]
    for other in [*others, adapt(tiny_net(), "cuplot", optim_method="SGD")]:
        other(batches(1)[0])
        with pytest.raises(ValueError, match="same method"):
            tta.load_state_dict(other.state_dict())
        assert_same(tta.state_dict(), before)
    with pytest.raises(ValueError, match="Upgrade"):
        tta.load_state_dict(before | {"format_version": torch.tensor(4)})


def test_state_of_format_1_opens_whole():
    stored = safetensors.torch.load_file(ROOT / "tests" / "fixtures" / "state-1.safetensors")
    tta = adapt(tiny_net(seed=1), "cuplot", bank_size=2)
    tta.load_state_dict(stored)
    loaded = tta.state_dict().values()
    for key, tensor in stored.items():  # by value, since private keys may have been renamed
        is_empty = key.startswith("_window.")  # The fixture's method has no window.
        assert key == "format_version" or is_empty or any(tensor.equal(t) for t in loaded), key
    assert tta(batches(1)[0]).isfinite().all()


def test_a_state_knows_its_method_and_its_source_weights():
    state = after(adapt(tiny_net(), "tent")).state_dict()
    with pytest.raises(ValueError, match="saved by tent, and this is deyo"):
        adapt(tiny_net(), "deyo").load_state_dict(state)
    other = adapt(tiny_net(seed=1), "tent")
    with pytest.raises(ValueError, match=r"other weights.*strict=False"):
        other.load_state_dict(state)
    for tta, strict in ((other, False), (adapt(tiny_net(), "tent_curriculum"), True)):
        tta.load_state_dict(state, strict)
        assert_same(tta.model[1].bias, state["model.1.bias"])
