"""The main points of `test_every_method.py`, on small batches, for FOA, MEMO and TPT."""

import pytest
import safetensors.torch
import torch

from cuplot_plugin import adapt
from tests.support import QUICK, assert_same, batches, run_stream, source_batches, tiny_model_for

STREAM = batches(2, 2)


@pytest.fixture(params=["foa", "memo", "tpt"])
def build(request):
    name = request.param
    options = QUICK[name] | ({"source": source_batches()} if name == "foa" else {})
    return lambda **more: adapt(tiny_model_for(name), name, **options, **more)


def test_it_continues_from_a_saved_state_and_resets(build):
    first, second = build(), build()
    from_the_start = run_stream(first, STREAM)
    second.load_state_dict(safetensors.torch.load(safetensors.torch.save(first.state_dict())))
    assert_same(run_stream(second, STREAM), run_stream(first, STREAM))
    first.reset()
    assert_same(run_stream(first, STREAM), from_the_start)


def test_it_adapts_in_inference_mode_without_the_global_generator(build):
    expected, tta = run_stream(build(), STREAM), build()
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert_same(run_stream(tta, STREAM.clone()), expected)
    assert_same(torch.get_rng_state(), before)


def test_predicting_changes_nothing(build):
    tta = build()
    tta(STREAM[0])
    before = tta.state_dict()
    assert tta.predict(STREAM[1]).shape == (2, 5)
    assert_same(tta.state_dict(), before)


@pytest.mark.parametrize("mode", [{"mixed_precision": True}, {"predict": "before"}], ids=str)
def test_it_runs_in_its_other_modes(build, mode):
    assert run_stream(build(channels_last=True, **mode), STREAM).isfinite().all()
