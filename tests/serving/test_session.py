"""A session stands in for its method, and adds nothing to what the method computes."""

import copy
import pickle
from dataclasses import replace

import pytest
import torch
from torch import nn

from cuplot_plugin import Adapter, Method, adapt, blocks
from cuplot_plugin.core.registry import method_class
from tests.support import GENERAL, QUICK, assert_same, batches, run_stream, tiny_net


class Weighted(Method):
    weight = 1

    def loss_calculation(self, stage):
        return self.weight * blocks.entropy(stage.logits).mean()


@pytest.mark.parametrize("name", GENERAL)
def test_the_bare_method_gives_the_same_logits_and_shares_its_states(name):
    options = QUICK.get(name, {})
    session, bare = adapt(tiny_net(), name, **options), method_class(name)(tiny_net(), **options)
    assert_same(run_stream(bare, batches(2)), run_stream(session, batches(2)))
    assert bare.status() == replace(session.status(), changed_share=None)
    assert_same(bare.predict(batches(1)[0]), session.predict(batches(1)[0]))
    session_state, bare_state = session.state_dict(), bare.state_dict()
    bare.reset(), session.reset()
    bare.load_state_dict(session_state), session.load_state_dict(bare_state)
    assert_same(run_stream(bare, batches(1, seed=2)), run_stream(session, batches(1, seed=2)))


def test_attributes_are_read_from_the_method_and_written_to_it():
    tta = adapt(tiny_net(), Weighted)
    tta.weight = 0
    tta(batches(1)[0])
    assert (tta.weight, tta.setting("OPTIM.LR")) == (0, 1e-3)
    assert_same(tta.model.state_dict(), tiny_net().state_dict())
    assert not hasattr(tta, "absent")


def test_inside_another_module_it_is_saved_and_loaded_under_its_own_keys():
    first, second = (nn.Sequential(nn.Identity(), adapt(tiny_net(), "cuplot")) for _ in range(2))
    first(batches(1)[0])
    assert {"1.model.0.weight", "1.adapted_from"} <= first.state_dict().keys()
    second.load_state_dict(first.state_dict())
    assert_same(second(batches(2)[1]), first(batches(2)[1]))


@pytest.mark.skipif(torch.__version__ < "2.4", reason="its generators do not pickle")
def test_a_copy_continues_on_its_own():
    tta, (first, second) = adapt(tiny_net(), "tent"), batches(2)
    tta(first)
    copies = pickle.loads(pickle.dumps(tta)), copy.deepcopy(tta)
    assert_same([other(second) for other in copies], [tta(second)] * 2)
    assert_same(copies[0].unwrap().state_dict(), tiny_net().state_dict())


def test_a_subclass_may_wrap_predict_and_state_dict_and_keep_its_own_attributes():
    class Wrapping(Weighted):
        def make_parts(self):
            self._initial_state = self.origin = "mine"

        def predict(self, images):
            return super().predict(images).softmax(1)

        def state_dict(self):
            return super().state_dict()

    tta, plain, images = adapt(tiny_net(), Wrapping), adapt(tiny_net(), Weighted), batches(1)[0]
    assert_same(tta(images), plain(images))
    assert_same(tta.predict(images), plain.predict(images).softmax(1))
    tta.load_state_dict(tta.state_dict())
    assert tta._initial_state == tta.origin == "mine"


def test_an_adapter_that_only_predicts_does_not_count_as_learning():
    class Halved(Adapter):
        def predict_as_is(self, images):
            return super().predict_as_is(images) / 2

    tta = adapt(tiny_net(), Halved, robust=True, gather=8)
    run_stream(tta, batches(2))
    assert (tta.status().seen, tta.status().learned, tta.status().skipped) == (24, 0, 0)
