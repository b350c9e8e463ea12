"""Calls from several threads, and copies of a method."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, tiny_net
from tests.variants import after


def test_calls_from_threads_take_turns():
    images, shared, alone = batches(1)[0], adapt(tiny_net(), "cuplot"), adapt(tiny_net(), "cuplot")
    calls = [shared, shared.predict, shared, lambda _: shared.state_dict()] * 4
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda call: call(images), calls))
    for _ in range(8):
        alone(images)
    assert_same(shared.state_dict(), alone.state_dict())


def test_compiling_goes_on_elsewhere_during_a_call():
    graphs = []

    def forward(m, x):
        double = torch.compile(lambda y: y * 2, backend=lambda g, _: graphs.append(g) or g)
        with ThreadPoolExecutor(1) as other:
            other.submit(double, torch.ones(2)).result()
        return m.net(x)

    torch.compiler.reset()
    adapt(Lambda(forward, net=tiny_net()), "source")(batches(1)[0])
    assert graphs


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda tta: pickle.load(io.BytesIO(pickle.dumps(tta)))]
)
def test_a_copy_of_a_method_goes_its_own_way(duplicate):
    first = after(adapt(tiny_net(), "tent"))
    second = after(duplicate(first))
    assert_same(second.state_dict(), after(first).state_dict())
    assert_same(second.unwrap().state_dict(), tiny_net().state_dict())
    assert_same(after(first).status().seen, 72)
