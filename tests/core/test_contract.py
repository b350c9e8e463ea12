"""The contract of docs/extending.md, as a user's class meets it."""

import copy
import pickle
import warnings
from importlib.metadata import EntryPoint

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuplot_plugin
from cuplot_plugin import Adapter, Method, adapt, option, register_method, with_curriculum
from cuplot_plugin.base.registry import METHODS
from tests.support import ROOT, assert_same, batches, find_part, tiny_net


class Sharpen(Method, defaults={"lr": 0.01}):
    class Options(cuplot_plugin.Options):
        power: float = option(2, "", least=1)
        plain: bool = False

    def loss_calculation(self, stage):
        return -stage.logits[stage.admitted].softmax(1).pow(self.options.power).sum(1).mean()


class Compact(Method):
    def loss_calculation(self, stage):
        return stage.features[stage.admitted].square().mean()


class Centred(Adapter, predicts="after"):
    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.register_buffer("mean", torch.empty(0))

    def forward_and_adapt(self, images, difficulty=None):
        logits = self.predict_as_is(images)
        self.mean = (logits.mean(0) + (self.mean if len(self.mean) else 0)) / 2
        return logits - self.mean


def test_a_class_goes_into_adapt_with_its_options_and_defaults():
    tta = adapt(tiny_net(), Sharpen, power=2.5, sharpen_plain="yes")
    assert (tta.options.power, tta.options.plain, tta.setting("OPTIM.LR")) == (2.5, True, 0.01)
    tta(batches(1)[0])
    assert tta.model[1].bias.abs().max().item() == pytest.approx(0.01, rel=0.01)
    with pytest.raises(
        ValueError, match=r"SHARPEN\.POWER is '0'. Give a number that is at least 1"
    ):
        adapt(tiny_net(), Sharpen, power=0)
    with pytest.raises(ValueError, match="Did you mean 'power'"):
        adapt(tiny_net(), Sharpen, powre=3)


def test_a_subclass_adds_options_in_its_own_node():
    class MoreSharp(Sharpen, defaults={"wd": 0.1}):
        class Options(Sharpen.Options):
            sizes: list[float] = option([1, 2], choices=(1, 2, 3.5))

    assert list(MoreSharp.Options.declared()) == [
        "SHARPEN.POWER",
        "SHARPEN.PLAIN",
        "MORE_SHARP.SIZES",
    ]
    tta = adapt(tiny_net(), MoreSharp, sizes="3.5,1")
    assert (tta.options.sizes, tta.setting("OPTIM.LR"), tta.setting("OPTIM.WD")) == (
        [3.5, 1],
        0.01,
        0.1,
    )
    with pytest.raises(ValueError, match=r"Choose from: 1, 2, 3\.5"):
        adapt(tiny_net(), MoreSharp, sizes=4)


def test_mistakes_in_a_class_are_named():
    with pytest.raises(ValueError, match=r"The default of BAD\.RATE is None"):
        type(
            "Bad",
            (Method,),
            {"Options": type("O", (cuplot_plugin.Options,), {"rate": option(None)})},
        )
    with pytest.raises(ValueError, match=r"OPTIM\.LR is every method's"):
        type(
            "Optim",
            (Method,),
            {"Options": type("O", (cuplot_plugin.Options,), {"lr": option(1.0)})},
        )
    with pytest.raises(ValueError, match=r"must subclass cuplot_plugin\.Options"):
        type("Bare", (Method,), {"Options": type("O", (), {"rate": option(1.0)})})
    with pytest.raises(ValueError, match="Override forward_and_adapt"):
        type("Bypass", (Method,), {"forward": lambda self, images: images})
    with pytest.raises(ValueError, match="'Linear' is no method"):
        adapt(tiny_net(), nn.Linear)
    with pytest.raises(ValueError, match="taken by Tent"):
        register_method("tent")(Sharpen)
    with pytest.raises(ValueError, match="cannot name a method"):
        register_method(Sharpen)


def test_an_entry_point_with_one_of_our_names_is_refused_and_not_passed_over(monkeypatch):
    point = EntryPoint("neo", "lab.neo:Neo", "cuplot_plugin.methods")
    monkeypatch.setattr(METHODS, "_entry_points", {"neo": point})
    with pytest.raises(ValueError, match=r"lab\.neo:Neo.*another name"):
        adapt(tiny_net(), "neo")


def test_a_registered_name_is_hooked_like_ours(monkeypatch):
    monkeypatch.setattr(METHODS, "_classes", {})
    register_method("sharpen")(Sharpen)
    tta = adapt(tiny_net(), "Sharpen_curriculum", stages=3)
    assert type(find_part(tta, Adapter)) is with_curriculum(Sharpen)


def test_features_are_there_when_they_are_read():
    tta, plain = adapt(tiny_net(), Compact, optim_method="SGD"), adapt(tiny_net(), "tent").model
    optimiser = torch.optim.SGD(plain.parameters(), 1e-3, 0.9, nesterov=True)
    for images in batches(3):
        tta(images)
        optimiser.zero_grad()
        plain[:-1](images).square().mean().backward()
        optimiser.step()
    assert_close(tta.model.state_dict(), plain.state_dict())
    passes = []
    tta.model.register_forward_hook(lambda *_: passes.append(1))
    tta(images)
    assert len(passes) == 1


def test_a_method_without_steps_has_its_late_state_saved_and_reset():
    first, second = adapt(tiny_net(), Centred), adapt(tiny_net(), Centred)
    logits = [first(images) for images in batches(2)]
    second.load_state_dict(first.state_dict())
    assert_same(second(batches(3)[2]), first(batches(3)[2]))
    first.reset()
    assert_same(first(batches(2)[0]), logits[0])


def test_adapt_names_a_keyword_without_effect():
    with pytest.warns(UserWarning, match=r"Sar does not use OPTIM\.METHOD"):
        adapt(tiny_net(), "sar", optim_method="AdamW")


@pytest.mark.skipif(torch.__version__ < "2.4", reason="its generators do not pickle")
@pytest.mark.parametrize("method", [Sharpen, "deyo", "tast"])
def test_a_hooked_class_and_its_instances_pickle(method):
    hooked = with_curriculum(METHODS.shipped.get(method, method))
    assert pickle.loads(pickle.dumps(hooked)) is hooked
    tta, (first, second) = hooked(tiny_net(), stages=3), batches(2)
    tta(first)
    copies = pickle.loads(pickle.dumps(tta)), copy.deepcopy(tta)
    assert_same([other(second) for other in copies], [tta(second)] * 2)


def test_the_docs_mean_teacher_learns_and_serves_with_its_teacher():
    method, stream = f"{ROOT}/examples/mean_teacher.py:MeanTeacher", batches(3, size=32)
    tta, unadapted = (adapt(tiny_net(), method, lr=lr) for lr in (0.1, 0))
    for images in stream:
        expected = tta.predict(images)
        assert_same(tta(images), expected)
    assert not torch.allclose(tta.predict(images), unadapted.predict(images), atol=1e-3)
    assert 0 < tta.teacher[0].colour.norm() < 0.1 * tta.model[0].colour.norm()
    assert tta.log_scale != 0
    assert_close(tta.export(images)(images), tta.predict(images), atol=1e-4, rtol=0)


def test_features_keep_their_graph_if_they_are_first_read_without_gradients():
    class Banking(Compact):
        def loss_calculation(self, stage):
            with torch.no_grad():
                stage.features.mean()
            return super().loss_calculation(stage)

    banking, plain = adapt(tiny_net(), Banking), adapt(tiny_net(), Compact)
    banking(batches(1)[0]), plain(batches(1)[0])
    assert_same(banking.model.state_dict(), plain.model.state_dict())


def test_a_prediction_from_the_stage_alone_is_refused():
    class Halved(Sharpen):
        def predict_from_stage(self, stage):
            return stage.logits.detach() / 2

    with pytest.raises(ValueError, match="Define predict_as_is"):
        adapt(tiny_net(), Halved)


def test_an_added_module_that_is_not_optimised_gives_a_warning():
    class Projected(Method):
        def make_parts(self):
            self.projector = nn.Linear(5, 2)

        def loss_calculation(self, stage):
            return self.projector(stage.logits).square().mean()

    class Optimised(Projected):
        def collect_params(self):
            return [*super().collect_params(), *self.projector.parameters()]

    with pytest.warns(RuntimeWarning, match=r"projector\.weight .* collect_params"):
        adapt(tiny_net(), Projected)(batches(1)[0])
    with warnings.catch_warnings(action="error"):
        adapt(tiny_net(), Optimised)(batches(1)[0])
