"""The adapter's own logic, against a stand-in for the host."""

import doctest
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from torch import nn
from yacs.config import CfgNode

from cuplot_plugin import adapt, with_curriculum
from cuplot_plugin.blocks.losses import entropy
from cuplot_plugin.config.load import load_config
from cuplot_plugin.host import register
from cuplot_plugin.host.patch import flat_configs, render
from tests.support import ROOT, assert_same, batches, tiny_net


class TTAMethod(nn.Module):
    def __init__(self, cfg, model, num_classes):
        super().__init__()
        self.cfg, self.model = cfg, model.requires_grad_(False)
        for layer in (model[1], model[4]):  # batch statistics in eval mode
            layer.requires_grad_()
            layer.running_mean = layer.running_var = None
        self.optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)

    def forward(self, x):
        return self.forward_and_adapt([x])

    def loss_calculation(self, x):
        raise NotImplementedError

    def reset(self):
        self.model.load_state_dict(tiny_net().state_dict(), strict=False)
        self.optimizer.state.clear()


class Entropy(TTAMethod):
    def loss_calculation(self, x):
        outputs = self.model(x[0])
        return outputs, entropy(outputs).mean()

    @torch.enable_grad()
    def forward_and_adapt(self, x):
        outputs, loss, *wanted = self.loss_calculation(x)
        if loss is not None and all(wanted):
            loss.backward()
            self.optimizer.step()
        self.optimizer.zero_grad()
        return outputs


def hooked(method=Entropy, cfg=None, **options):
    return with_curriculum(method)(cfg, tiny_net(), 5, **options)


def with_loss(loss_calculation, name="Mine"):
    return type(name, (Entropy,), {"loss_calculation": loss_calculation})


def test_one_stage_is_the_class_itself_bit_for_bit():
    plain, one = Entropy(None, tiny_net(), 5), hooked(stages=1)
    for images in batches(3):
        assert_same(one(images), plain(images))
    assert_same(one.state_dict(), plain.state_dict())
    assert one.model[1].bias.any()  # It has learned.


@pytest.mark.parametrize("criterion", ["gradient", "random", "feature"])
@pytest.mark.parametrize("predict", ["before", "after"])
def test_stages_are_those_of_our_own_class_and_reset_with_it(criterion, predict):
    cfg = CfgNode({"CURRICULUM": {"STAGES": 3, "REVERSE": True}, "TEST": {"PREDICT": predict}})
    theirs = hooked(cfg=cfg, criterion=criterion)
    theirs(batches(1, seed=5)[0])
    theirs.reset()
    ours = adapt(
        tiny_net(), "tent_curriculum", stages=3, reverse=True, criterion=criterion, predict=predict
    )
    for images in batches(3):
        with torch.no_grad():
            assert_same(theirs(images), ours(images))
    assert theirs.model[1].bias.any()  # It has learned.


def test_an_early_stage_leaves_nothing_but_its_step():
    class Busy(Entropy):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.count, self.sizes, self.total = 0, [], torch.zeros(())
            self.memory, self.source = SimpleNamespace(seen=[]), (image for image in ())
            self.register_buffer("calls", torch.zeros(()))
            self.teacher = tiny_net().train().requires_grad_(False)

        def loss_calculation(self, x):
            self.count += 1
            self.sizes.append(len(x[0]))
            self.memory.seen.append(len(x[0]))
            self.total += 1
            self.calls += 1
            self.teacher[-1].bias.data += 1
            teachings.append(self.teacher(x[0]) - self.teacher[-1].bias)
            return super().loss_calculation(x)

    teachings, images = [], batches(1)[0]
    tta = hooked(Busy, stages=3, criterion="sequential")
    tta(images)
    assert (tta.count, tta.sizes, tta.memory.seen, tta.total, tta.calls) == (1, [12], [12], 1, 1)
    assert_same(tta.teacher[-1].bias.data, tiny_net()[-1].bias.data + 1)
    assert tta.teacher[1].num_batches_tracked == 1
    assert_same(teachings[0], teachings[2][:4])  # the teacher too had the whole batch's statistics
    assert tta.optimizer.state[tta.model[1].weight]["step"] == 3
    assert "forward" not in vars(tta.model)


@pytest.mark.parametrize("rest", [lambda y: [None], lambda y: [y.sum(), False]])
def test_a_loss_that_selects_nothing_takes_no_step(rest):
    tta = hooked(with_loss(lambda self, x: (y := self.model(x[0]), *rest(y))))
    tta(batches(1)[0])
    assert not tta.optimizer.state


def test_nan_reaches_no_weight_from_a_pixel_or_from_the_loss():
    torch.compile(torch.sin, backend="eager")(torch.ones(1))  # torch 2.2 then drops step hooks
    spoiled, clean, images = hooked(), hooked(), batches(1)[0]
    expected = clean(images[1:].clone())
    images[0, 0, 0, 0] = torch.nan
    with pytest.warns(RuntimeWarning, match="NaN or infinite"):
        assert_same(spoiled(images)[1:], expected)
    with pytest.warns(RuntimeWarning):
        assert spoiled(images[:1]).shape == (1, 5)
    tta = hooked(with_loss(lambda self, x: (y := self.model(x[0]), y.sum() * torch.nan)))
    with pytest.warns(RuntimeWarning, match="skipped"):
        tta(batches(1)[0])
    assert_same(list(tta.model.parameters()), list(tiny_net().parameters()))


def halves(self, x):
    outputs = self.model[-1](self.model[:-1](x[0]))
    return outputs, outputs.sum()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (with_loss(halves), {}, r"never passes its batch.*Subclass cuplot_plugin\.Method"),
        (with_loss(halves, "DeYO"), {}, "Use our deyo_curriculum"),
        (with_loss(lambda self: None), {}, r"lacks loss_calculation\(self, x\),"),
        (type("Sar", (TTAMethod,), {"forward_and_adapt": halves}), {}, "lacks loss_calculation"),
        (with_loss(lambda self, x: self.model(x[0]).sum()), {}, r"no \(outputs, loss\)"),
        (Entropy, {"cumulative": False}, "CUMULATIVE"),
        (with_curriculum(Entropy), {}, "already"),
    ],
)
def test_a_class_that_does_not_fit_is_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        hooked(method, **options)(batches(1)[0])


def test_registration_adds_only_what_the_host_lacks():
    classes = {"tent": Entropy}
    registry = SimpleNamespace(
        registered_names=lambda: list(classes), register=lambda c: classes.update({c.__name__: c})
    )
    cfg = CfgNode({"OPTIM": {"LR": 0.5}})
    loading = SimpleNamespace(get_transform=lambda dataset, adaptation, views: (adaptation, views))
    (example,) = doctest.DocTestParser().get_examples(register.__doc__)
    host_names = {"ADAPTATION_REGISTRY": registry, "cfg": cfg, "data_loading": loading}
    exec(example.source, {"register": register, "TTAMethod": TTAMethod} | host_names)
    assert classes["tent"] is Entropy
    assert (cfg.OPTIM.LR, cfg.CURRICULUM.STAGES, cfg.TEST.PREDICT) == (0.5, 0, "")
    assert loading.get_transform("cifar10_c", "memo_curriculum", 4) == ("memo", 4)
    for name in ("cuplot", "shot_im", "shot_im_curriculum", "deyo_curriculum", "tent_curriculum"):
        served = classes[name](cfg=cfg, model=tiny_net(), num_classes=5)
        assert isinstance(served, TTAMethod)
        served(batches(1, seed=3)[0])
        served.reset()
        ours, images = adapt(tiny_net(), name, lr=0.5), batches(1)[0]
        with torch.no_grad():
            assert_same([served([images]), served(images[:1])], [ours(images), ours(images[:1])])


def test_the_adapter_imports_no_name_that_the_host_shadows():
    code = "import sys, cuplot_plugin.host, cuplot_plugin.host.hook; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "cuplot_plugin.host" in modules
    assert {"robustbench", "datasets", "timm", "triton", "matplotlib"}.isdisjoint(modules)


def test_the_patch_is_up_to_date():
    assert (ROOT / "patches" / "cuplot.patch").read_text() == render(), "run `make patch`"


def test_the_patch_has_no_line_of_the_hosts():
    headers = ("diff --git a/classification/", "new file mode", "--- ")
    for line in render().splitlines():
        assert line.startswith(("+", *headers)) or (line.startswith("@@") and line.endswith("@@"))


def test_a_flat_config_is_the_config_that_it_came_from(tmp_path):
    assert "cfgs/imagenet_c/cuplot.yaml" in flat_configs()
    for name, text in flat_configs().items():
        assert "_BASE_" not in yaml.safe_load(text)
        (tmp_path / "flat.yaml").write_text(text)
        assert load_config(tmp_path / "flat.yaml") == load_config(name)


def test_a_hooked_host_class_pickles_with_its_guard():
    tta, (first, second) = hooked(stages=2), batches(2)
    assert pickle.loads(pickle.dumps(type(tta))) is type(tta)
    tta(first)
    if torch.__version__ < "2.4":
        pytest.skip("a generator does not pickle before torch 2.4")
    copy = pickle.loads(pickle.dumps(tta))
    assert_same(copy(second), tta(second))
    copy.model[1].weight.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.warns(RuntimeWarning, match="skipped"):
        copy(second)
    assert_same(list(copy.model.parameters()), list(tta.model.parameters()))


@pytest.mark.parametrize("in_file", [False, True])
def test_the_host_gets_the_users_method_that_its_command_names(monkeypatch, tmp_path, in_file):
    name, classes, cfg = f"{ROOT}/examples/margin.py:Margin_curriculum", {}, CfgNode()
    (tmp_path / "a.yaml").write_text(
        yaml.dump({"MODEL": {"ADAPTATION": name if in_file else "pl"}})
    )
    words = [f"--cfg={tmp_path}/a.yaml", *["MODEL.ADAPTATION", name] * (not in_file)]
    monkeypatch.setattr(sys, "argv", ["test_time.py", *words])
    registry = SimpleNamespace(
        registered_names=lambda: list(classes),
        register=lambda kind: classes.update({kind.__name__: kind}),
    )
    register(registry, TTAMethod, cfg, SimpleNamespace(get_transform=None))
    cfg.merge_from_list(["MARGIN.GAMMA", 3.0])
    theirs, ours = classes[name](cfg, tiny_net(), 5), adapt(tiny_net(), name, gamma=3)
    for images in batches(2):
        assert_same(theirs(images), ours(images))
