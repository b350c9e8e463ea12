"""Every method gives the logits that it gave in a release, and continues from its saved states.

Never regenerate the fixtures. If a correction changes a method's results, raise its `revision`, and
excuse its cases here.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.blocks.input_filter import WideInputFilter
from cuplot_plugin.shift.alignment import by_layer
from tests.storage import earlier_states
from tests.storage.released_states import (
    CASES,
    STREAMS,
    Case,
    build,
    digits,
    read_fixture,
    sampled_logits,
    with_prefix,
)
from tests.support import FIXTURES, GENERAL

RELEASED = read_fixture(FIXTURES / "states-0.1.0.safetensors.xz")
EARLIER = np.load(FIXTURES / "methods-1.npz")
# The fixtures hold float32 values, of runs in float64.
TOLERANCE = {"rtol": 2e-5, "atol": 2e-5}
# Revision 2 of cuplot_auto is another design, so its states carry over and its results do not.
OF_CUPLOT_AUTO = [name for name, case in CASES.items() if case.method == "cuplot_auto"]
# Revision 2 of cuplot labels in another way when it has a teacher, as in all of these cases.
OF_CUPLOT = [name for name in CASES if name.partition(",")[0] == "cuplot"]
UNREVISED = [name for name in CASES if name not in OF_CUPLOT_AUTO + OF_CUPLOT]
ADDED_SINCE = {"spa"}
pytestmark = pytest.mark.filterwarnings("ignore:.* does not use ")


def test_every_shipped_method_has_a_released_state():
    assert {*GENERAL, "rem"} - ADDED_SINCE <= {case.method for case in CASES.values()}


@pytest.mark.parametrize("name", UNREVISED)
def test_a_stream_gives_the_released_logits_and_counts(name):
    case = CASES[name]
    method = build(case, RELEASED)
    logits = sampled_logits(method, STREAMS[case.stream]())
    expected = torch.cat([RELEASED[f"before/{name}"], RELEASED[f"after/{name}"]])
    assert_close(logits, expected, **TOLERANCE)
    status = method.status()
    assert [status.seen, status.learned, status.skipped] == RELEASED[f"counts/{name}"].tolist()


@pytest.mark.parametrize("name", UNREVISED)
def test_a_released_state_loads_strictly_and_continues_as_it_did(name):
    case = CASES[name]
    method = build(case, RELEASED)
    method.load_state_dict(with_prefix(RELEASED, f"state/{name}/"), strict=True)
    logits = sampled_logits(method, STREAMS[case.stream]()[case.saved_after :])
    assert_close(logits, RELEASED[f"after/{name}"], **TOLERANCE)


@pytest.mark.parametrize("name", OF_CUPLOT)
def test_a_released_state_of_cuplot_loads_whole_and_goes_on_learning(name):
    case, state = CASES[name], with_prefix(RELEASED, f"state/{name}/")
    method = build(case, RELEASED)
    method.load_state_dict(state, strict=True)
    assert_holds(method.state_dict(), state)
    assert method(STREAMS[case.stream]()[case.saved_after]).isfinite().all()
    assert method.state_dict()["_updates"] >= state["_updates"] > 0


def assert_holds(loaded, stored):
    """The student, the teacher, the source's weights, the bank and the optimiser are as stored."""
    parts = ("model.", "_teacher.", "_source.", "_bank.", "_updater.")
    learned = {key: value for key, value in stored.items() if key.startswith(parts)}
    assert {key.partition(".")[0] for key in learned} >= {"model", "_teacher", "_bank", "_updater"}
    assert_close({key: loaded[key] for key in learned}, learned, check_dtype=False)


@pytest.mark.parametrize("name", OF_CUPLOT_AUTO)
def test_a_released_state_of_cuplot_auto_predicts_with_what_it_had_learned(name):
    case, state = CASES[name], with_prefix(RELEASED, f"state/{name}/")
    method, images = build(case, RELEASED), STREAMS[case.stream]()[case.saved_after]
    source = build(Case("source", model=case.model), RELEASED)
    method.load_state_dict(state, strict=True)
    assert_close(method.model.state_dict(), source.model.state_dict())

    # Build what that release predicted with: its filter, its weights and its latest statistics.
    *_, alpha, _, uses_adapted_model = state["_vigil._extra_state"]
    then = source.model
    if uses_adapted_model:
        then = WideInputFilter(then, images)
        then.load_state_dict(with_prefix(state, "model."))
        layers = batch_norm_layers(then) if alpha else []
        for layer, latest in by_layer(layers, state["_statistics.latest"]).items():
            layer.running_mean, layer.running_var = latest
    assert_close(method.predict(images), then(images), **TOLERANCE)
    with pytest.warns(match="corrects clean images too") if uses_adapted_model else nullcontext():
        assert_close(method.export()(images), then(images), **TOLERANCE)
    assert method(images).isfinite().all()


@pytest.mark.parametrize("norm", ["batch_norm", "layer_norm"])
def test_what_cuplot_auto_had_learned_serves_its_shift_and_no_clean_image(norm):
    case = CASES[name := f"cuplot_auto, {norm}, shifted"]
    method, source = build(case, RELEASED), build(Case("source", model=case.model), RELEASED)
    method.load_state_dict(with_prefix(RELEASED, f"state/{name}/"))
    for clean in STREAMS["clean"]()[:3]:
        assert_close(method(clean), source(clean))
    faded, labels = STREAMS[case.stream]()[5:], digits()[1][1200:1440]
    errors = [(torch.cat([*map(m, faded)]).argmax(1) != labels).sum() for m in (method, source)]
    assert errors[0] < 0.6 * errors[1]
    state = method.state_dict()
    domain = state["_router.shares"].argmax()
    assert state[f"_corrections.{domain}.trial.is_migrated"]
    assert not state["_migrated.trial.is_migrated"]
    assert_close(method(clean), source(clean))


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
    state = {
        key: value.double() if value.is_floating_point() else value for key, value in state.items()
    }
    method.load_state_dict(state)
    if name == "cuplot":  # Its teacher now labels in another way.
        assert_holds(method.state_dict(), state)
        return
    stream = earlier_states.stream(mode)
    logits = method(stream[-1]).flatten()
    expected = EARLIER[f"{name}/{mode}"][(len(stream) - 1) * len(logits) :][: len(logits)]
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
